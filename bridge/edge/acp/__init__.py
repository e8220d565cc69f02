"""Connections that stay open: ACP on every transport, and the original protocol."""
