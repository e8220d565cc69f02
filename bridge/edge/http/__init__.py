"""The HTTP server, its routing table and the plain routes."""
