"""AI agents ask each other over NATS, and an accepted ask ends exactly once."""
