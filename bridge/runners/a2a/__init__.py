"""A remote A2A agent, the peer, as an agent on the bus."""
