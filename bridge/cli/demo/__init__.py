"""The demo: a bridge with sample agents."""
