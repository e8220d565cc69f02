"""Passes, which sign a person in to the web page as the admin or as an agent.

A pass is an expiry time and an HMAC made with the admin token, carried in a link or a cookie. Nothing is
stored: every bridge can check a pass, and changing the admin token revokes them all. An agent's pass also has
its name, and is revoked when that agent gets a new token or is removed.
"""

import hmac
from typing import Literal

from ...bus.clock import Clock
from ...protocol.addresses import ADMIN
from .directory import Directory

LINK_SECONDS = 3600

Use = Literal["link", "cookie"]


def signature(admin_token: str, text: str) -> str:
    return hmac.new(admin_token.encode(), text.encode(errors="replace"), "sha256").hexdigest()[:32]


def admin_pass(admin_token: str, use: Use, expiry: int) -> str:
    return f"{expiry}.{signature(admin_token, f'{use} {expiry}')}"


def link_with(base_url: str, a_pass: str) -> str:
    """The pass is in the fragment, which a browser sends to no server and so to no log."""
    return f"{base_url.rstrip('/')}/ui#pass={a_pass}"


class Passes:
    """Makes and checks passes. Times are epoch seconds."""

    def __init__(self, directory: Directory, clock: Clock) -> None:
        self._directory = directory
        self._clock = clock

    def make(self, name: str, use: Use, expiry: int) -> str:
        """`name` is the admin's, or that of an agent which exists."""
        directory = self._directory
        if name == ADMIN:
            return admin_pass(directory.admin_token, use, expiry)
        text = f"{use} {expiry} {directory.agents[name].token_sha256} {directory.identity(name)}"
        return f"{expiry}.{signature(directory.admin_token, text)}.{name.encode().hex()}"

    def link(self, name: str, base_url: str, expiry: int) -> str:
        return link_with(base_url, self.make(name, "link", expiry))

    def holder(self, use: Use, presented: str) -> str | None:
        """Return the name that a pass stands for, or None if it is not valid."""
        try:
            expiry, _, *named = presented.split(".")
            name = bytes.fromhex(named[0]).decode() if named else ADMIN
            is_current = int(expiry) > self._clock.wall() // 1000
        except ValueError:
            return None
        if not is_current or (name != ADMIN and name not in self._directory.agents):
            return None
        expected = self.make(name, use, int(expiry)).encode()
        return name if hmac.compare_digest(presented.encode(errors="replace"), expected) else None
