"""Checking a new ask and storing it."""
