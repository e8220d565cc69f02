"""The configuration: its model, and the loader that reads it from YAML."""

from .errors import ConfigError
from .loader import load
from .settings import Agent, Config

__all__ = ["Agent", "Config", "ConfigError", "load"]
