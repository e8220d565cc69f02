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
        self._due: dict[int, set[Key]] = {}  # by tick

    def start(self, key: Key, at: float) -> set[Key]:
        """`at` is a time of the event loop. To stop the timer, discard `key` from the returned set."""
        tick = math.ceil(at / _TICK_SECONDS)
        if (keys := self._due.get(tick)) is None:
            keys = self._due[tick] = set()
            asyncio.get_running_loop().call_at(tick * _TICK_SECONDS, self._fire, tick)
        keys.add(key)
        return keys

    def _fire(self, tick: int) -> None:
        for key in list(self._due.pop(tick)):
            self._on_due(key)
