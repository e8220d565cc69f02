"""Commands that make, collect and answer asks."""
