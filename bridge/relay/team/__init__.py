"""Changing who the agents are: adding, inviting, rotating and removing."""
