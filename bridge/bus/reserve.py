"""Room set aside on the server, so that open asks can end when its store is full.

A full server refuses every write but still purges. So a stream of ballast is purged when a write is
refused, and no new ask is taken until the ballast is back. The state is the stream's own, which makes it
the same on every bridge and after a restart.
"""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress

from .errors import Unavailable
from .nats.jetstream import JetStream
from .records import Record
from .subjects import Subjects

logger = logging.getLogger("bridge")

_PIECE = 128 * 1024
_BASE_BYTES = 4 * 1024 * 1024
_BYTES_PER_ASK = 4096
_MAX_BYTES = 64 * 1024 * 1024
_REFILL_SECONDS = 3


def _spare(pieces: int) -> int:
    """A refill must find this much more room, or it would fit the very room that a release made."""
    return pieces // 4 + 2


class Ready(Record):
    """The ballast is whole. `capacity` spares the next bridge from filling a small store to measure it."""

    capacity: int | None = None


class Reserve:
    def __init__(self, js: JetStream, subjects: Subjects, open_asks: Callable[[], int]) -> None:
        self.stream = subjects.store("reserve")
        self.spent = False
        self._js = js
        self._open_asks = open_asks
        # Outside the prefix, so that somebody watching the bus is not sent megabytes of noise.
        self._root = f"_RESERVE.{subjects.prefix}"
        self._alarm = subjects.under("full")
        self._releases = 0
        self._refill_at = 0.0
        self._capacity: int | None = None  # what the store held when it was last full
        js.on_full = self.release

    async def ensure(self) -> None:
        await self._js.ensure(self.stream, [f"{self._root}.>"], max_msgs_per_subject=1)

    async def open(self) -> None:
        await self._js.wire.listen(self._alarm, lambda _: self._released())
        if not await self._restore():
            await self._restore()  # the first try has shown how large the store is

    async def is_whole(self) -> bool:
        """Ask the server, for a process that does not keep the ballast itself. Raises Unavailable."""
        return await self._js.last(self.stream, f"{self._root}.ready") is not None

    async def release(self) -> None:
        """Give the ballast's room to the writes under way."""
        self._released()
        self._js.wire.publish(self._alarm, b"")
        used = (await self._js.api("INFO"))["storage"]
        if (await self._js.api(f"STREAM.PURGE.{self.stream}")).get("purged"):
            self._capacity = used

    def _released(self) -> None:
        self._releases += 1
        self._refill_at = time.monotonic() + _REFILL_SECONDS * random.uniform(0.5, 1)
        if not self.spent:
            self.spent = True
            logger.error(
                "NATS storage is full, so new asks and files are refused. "
                "Raise its max_file_store, free its disk, or lower the history settings"
            )

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._js.wire.up.is_set() and time.monotonic() >= self._refill_at:
                with suppress(Unavailable):
                    await self._restore()

    def _pieces(self) -> int:
        pieces = min(_BASE_BYTES + self._open_asks() * _BYTES_PER_ASK, _MAX_BYTES) // _PIECE
        if self._capacity is not None and self._capacity < (pieces + _spare(pieces)) * _PIECE:
            return max(1, self._capacity // 4 // _PIECE)
        return pieces

    async def _restore(self) -> bool:
        """Bring the ballast up to size, and say whether it is."""
        js, releases = self._js, self._releases
        if ready := await js.last(self.stream, f"{self._root}.ready"):
            self._capacity = Ready.decode(ready.data).capacity
            held = (await js.state(self.stream))["messages"] - 1
            whole = await self._fill("piece", range(held, self._pieces()), releases)
        else:
            pieces = self._pieces()
            whole = (
                await self._fill("piece", range(pieces), releases)
                and await self._fill("spare", range(_spare(pieces)), releases)
                and (await js.state(self.stream))["messages"] >= pieces
            )
            if whole:
                await js.remove(self.stream, f"{self._root}.spare.*")
                await js.append(f"{self._root}.ready", Ready(capacity=self._capacity).encode())
        if not whole or releases != self._releases:
            await js.purge(self.stream)
            return False
        if self.spent:
            self.spent = False
            logger.info("NATS storage has room again")
        return True

    async def _fill(self, kind: str, numbers: range, releases: int) -> bool:
        for number in numbers:
            if releases != self._releases:
                break
            # Random, since a file system that compresses would keep no room for zeros.
            await self._js.append(f"{self._root}.{kind}.{number}", random.randbytes(_PIECE))
        return releases == self._releases
