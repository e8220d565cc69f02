"""Timeouts for things that come by the thousand. A timer of the event loop for each would cost too much."""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

_TICK_SECONDS = 0.05


class Timers(Generic[Key]):
    """Passes each key to `on_due` when its time has come, or up to a twentieth of a second later."""

    def __init__(self, on_due: Callable[[Key], object]) -> None:
        self._on_due = on_due
        self._due: dict[int, dict[Key, None]] = {}  # by tick, and then in the order of starting

    def start(self, key: Key, at: float) -> dict[Key, None]:
        """`at` is a time of the event loop. To stop the timer, delete `key` from the returned dict."""
        tick = math.ceil(at / _TICK_SECONDS)
        if (keys := self._due.get(tick)) is None:
            keys = self._due[tick] = {}
            asyncio.get_running_loop().call_at(tick * _TICK_SECONDS, self._fire, tick)
        keys[key] = None
        return keys

    def _fire(self, tick: int) -> None:
        for key in list(self._due.pop(tick)):
            self._on_due(key)
