"""Timeouts for things that come by the thousand. A timer of the event loop for each would cost too much."""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

_TICK_SECONDS = 0.05
_SPARE_TICKS = 64


class Timers(Generic[Key]):
    """Passes each key to `on_due` when its time has come, or up to a twentieth of a second later."""

    def __init__(self, on_due: Callable[[Key], object]) -> None:
        self._on_due = on_due
        self._due: dict[int, dict[Key, None]] = {}  # by tick, and then in the order of starting
        self._handles: dict[int, asyncio.TimerHandle] = {}
        self._prune_at = _SPARE_TICKS

    def start(self, key: Key, at: float) -> dict[Key, None]:
        """`at` is a time of the event loop. To stop the timer, delete `key` from the returned dict."""
        tick = math.ceil(at / _TICK_SECONDS)
        if (keys := self._due.get(tick)) is None:
            if len(self._due) >= self._prune_at:
                self._prune()
            keys = self._due[tick] = {}
            self._handles[tick] = asyncio.get_running_loop().call_at(tick * _TICK_SECONDS, self._fire, tick)
        keys[key] = None
        return keys

    def _prune(self) -> None:
        """Drop the ticks whose timers were all stopped. Each would hold memory until its time."""
        for tick in [tick for tick, keys in self._due.items() if not keys]:
            del self._due[tick]
            self._handles.pop(tick).cancel()
        self._prune_at = 2 * len(self._due) + _SPARE_TICKS

    def _fire(self, tick: int) -> None:
        del self._handles[tick]
        for key in list(self._due.pop(tick)):
            self._on_due(key)
