"""A coding agent that speaks the Agent Client Protocol, as an agent on the bus."""
