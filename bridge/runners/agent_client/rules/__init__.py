"""For each agent that needs them, the settings that keep it from acting unasked."""
