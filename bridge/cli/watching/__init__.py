"""Commands that show who is there and what was said."""
