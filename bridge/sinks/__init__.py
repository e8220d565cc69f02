"""Copies of history outside NATS: Postgres and Langfuse."""
