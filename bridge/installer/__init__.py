"""Puts the plugin into a Hermes home, or takes it out, with no help from Hermes' own environment."""

from .access import Access
from .errors import InstallError
from .home import Plan, Removal, find_home, saved_variables

__all__ = ["Access", "InstallError", "Plan", "Removal", "find_home", "saved_variables"]
