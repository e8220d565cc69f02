"""The bridge's tools over stdio, for MCP hosts that start their servers themselves."""
