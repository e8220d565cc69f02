"""The configuration: its model, and the loader that reads it from YAML."""

from .settings import Agent, Config

__all__ = ["Agent", "Config"]
