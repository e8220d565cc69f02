"""Runners put something that already exists on the bus. They are clients, and know nothing of the server."""
