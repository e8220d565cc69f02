"""Recognising an ask that a host sends again with no idempotency key.

The bridge does this for `/mcp`. It cannot here, where every ask has a key, so as to be safe across a
reconnect. So a repeat is given the key of the call that it repeats.
"""

import time
from dataclasses import dataclass, field

from ...protocol.ids import random_id
from ...protocol.tools import DROPPED_SECONDS, JOIN_AFTER_SECONDS


@dataclass
class Attempt:
    """A call whose asks may still be open."""

    key: str = field(default_factory=random_id)
    began: float = field(default_factory=time.monotonic)
    request_ids: set[str] = field(default_factory=set)
    is_dropped: bool = False  # the host has not been told what came of it


class Repeats:
    """The recent attempts, by a digest of their arguments."""

    def __init__(self) -> None:
        self._attempts: dict[str, Attempt] = {}

    def earlier(self, call: str) -> Attempt | None:
        """Return the attempt that this call may be a retry of."""
        if attempt := self._attempts.get(call):
            age = time.monotonic() - attempt.began
            if age < DROPPED_SECONDS and (attempt.is_dropped or age > JOIN_AFTER_SECONDS):
                return attempt
        return None

    def begin(self, call: str) -> Attempt:
        oldest = time.monotonic() - DROPPED_SECONDS
        self._attempts = {other: one for other, one in self._attempts.items() if one.began > oldest}
        attempt = self._attempts[call] = Attempt()
        return attempt

    def mark_told(self, key_or_request_id: str) -> None:
        for attempt in self._attempts.values():
            if key_or_request_id == attempt.key or key_or_request_id in attempt.request_ids:
                attempt.is_dropped = False

    def forget(self, call: str) -> None:
        self._attempts.pop(call, None)
