"""The frames waiting to be written to one client."""

import asyncio
from collections import deque
from typing import NamedTuple

from ...protocol.links import Link, LinkClosed

_MIB = 1024 * 1024
# A client is cut off when this much waits for it. The results of its own calls are not counted here: they
# wait for room in its account.
MAX_BACKLOG_BYTES = 16 * _MIB


class Outgoing(NamedTuple):
    """A queued frame."""

    data: bytes
    request_id: str | None = None  # if it delivers an ask
    done: asyncio.Future[None] | None = None  # if it is a result: set once it is written, or will not be

    @property
    def backlog(self) -> int:
        return 0 if self.done else len(self.data)

    def settle(self) -> None:
        if self.done and not self.done.done():
            self.done.set_result(None)


class Outbox:
    """Writes frames to a link in order, so that whoever sends one need not wait for the client."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._frames: deque[Outgoing] = deque()
        self._bytes = 0
        self._filled = asyncio.Event()
        self._room = asyncio.Event()
        self._closing = False

    @property
    def is_overrun(self) -> bool:
        """Whether the client is so far behind that it should be cut off."""
        return self._bytes > MAX_BACKLOG_BYTES

    def put(self, frame: Outgoing) -> None:
        if self._closing:
            frame.settle()
        else:
            self._frames.append(frame)
            self._bytes += frame.backlog
            self._filled.set()

    async def drained(self) -> None:
        while self._bytes > _MIB and not self._closing:
            self._room.clear()
            await self._room.wait()

    def close(self) -> list[str]:
        """Take no more frames. Drop the asks among those still queued, and return their request ids.

        `write` returns once the other frames are sent.
        """
        self._closing = True
        self._filled.set()
        self._room.set()
        for frame in self._frames:
            frame.settle()
        unwritten = [frame.request_id for frame in self._frames if frame.request_id]
        self._frames = deque(frame for frame in self._frames if not frame.request_id)
        return unwritten

    async def write(self) -> None:
        while self._frames or not self._closing:
            if not self._frames:
                self._filled.clear()
                await self._filled.wait()
                continue
            frame = self._frames.popleft()
            try:
                await self._link.send(frame.data)
            except LinkClosed:
                self._frames.appendleft(frame)  # for `close` to report
                return
            finally:
                frame.settle()
            self._bytes -= frame.backlog
            self._room.set()
