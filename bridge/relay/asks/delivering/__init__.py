"""Choosing an instance for a stored ask, and handing it over."""
