"""Checking the token that a client presents. Every door does it here, so that refusals are counted once."""

import logging

from ...logs import ThrottledLog
from .directory import Directory

_LINES_IN_TEN_SECONDS = 5


class Authenticator:
    """Names a token's owner. It counts and logs refused tokens, and never logs the token."""

    def __init__(self, directory: Directory) -> None:
        self.refused_count = 0
        self._directory = directory
        self._log = ThrottledLog(logging.WARNING, burst=_LINES_IN_TEN_SECONDS)

    def owner(self, token: str | None, peer: str) -> str | None:
        """Return the agent's name, `$admin`, or None. Presenting no token is not counted."""
        name = self._directory.owner(token)
        if name is None and token is not None:
            self.refuse(peer)
        return name

    def refuse(self, peer: str) -> None:
        self.refused_count += 1
        self._log("Refused a token from %s", peer)
