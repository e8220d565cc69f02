"""The web page and its data."""
