"""The doors: MCP, WebSocket, streams and NATS, the HTTP API and the web page."""
