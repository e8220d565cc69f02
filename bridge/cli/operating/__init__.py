"""Commands that set up, run and check a bridge."""
