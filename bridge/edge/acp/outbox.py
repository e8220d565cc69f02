"""The frames waiting to be written to one client."""

import asyncio
from collections import deque
from contextlib import suppress

from ...protocol.links import Link, LinkClosed

_MIB = 1024 * 1024
# A client is cut off when this much waits for it. Results of its own calls are counted apart, since
# many large answers can rightly arrive at once.
MAX_BACKLOG_BYTES = 16 * _MIB
MAX_RESULT_BYTES = 64 * _MIB


class Outbox:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._frames: deque[tuple[bytes, bool]] = deque()
        self._bytes = {False: 0, True: 0}
        self._filled = asyncio.Event()
        self._room = asyncio.Event()
        self._closing = False

    def put(self, frame: bytes, *, result: bool = False) -> bool:
        """Queue a frame. Return False if the client is too far behind to be given it."""
        if self._bytes[result] > (MAX_RESULT_BYTES if result else MAX_BACKLOG_BYTES):
            return False
        if not self._closing:
            self._frames.append((frame, result))
            self._bytes[result] += len(frame)
            self._filled.set()
        return True

    async def drained(self) -> None:
        while self._bytes[False] > _MIB and not self._closing:
            self._room.clear()
            await self._room.wait()

    def close(self) -> None:
        """Take no more frames. `write` returns once those already queued are sent."""
        self._closing = True
        self._filled.set()
        self._room.set()

    async def write(self) -> None:
        with suppress(LinkClosed):
            while self._frames or not self._closing:
                if not self._frames:
                    self._filled.clear()
                    await self._filled.wait()
                    continue
                frame, result = self._frames.popleft()
                await self._link.send(frame)
                self._bytes[result] -= len(frame)
                self._room.set()
