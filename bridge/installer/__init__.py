"""Puts the plugin into a Hermes home, with no help from Hermes' own environment."""

from .access import Access
from .errors import InstallError
from .home import Plan, find_home

__all__ = ["Access", "InstallError", "Plan", "find_home"]
