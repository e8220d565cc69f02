"""The frames waiting to be written to one client."""

import asyncio
from collections import deque
from typing import NamedTuple

from ...protocol.links import Link, LinkClosed

_MIB = 1024 * 1024
# A client is cut off when this much waits for it. Results of its own calls are counted apart, since
# many large answers can rightly arrive at once.
MAX_BACKLOG_BYTES = 16 * _MIB
MAX_RESULT_BYTES = 64 * _MIB


class Outgoing(NamedTuple):
    """A queued frame."""

    data: bytes
    is_result: bool = False
    request_id: str | None = None  # if it delivers an ask


class Outbox:
    """Writes frames to a link in order, so that whoever sends one need not wait for the client."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._frames: deque[Outgoing] = deque()
        self._bytes = {False: 0, True: 0}  # by `is_result`
        self._filled = asyncio.Event()
        self._room = asyncio.Event()
        self._closing = False

    @property
    def is_overrun(self) -> bool:
        """Whether the client is so far behind that it should be cut off."""
        return self._bytes[False] > MAX_BACKLOG_BYTES or self._bytes[True] > MAX_RESULT_BYTES

    def put(self, frame: Outgoing) -> None:
        if not self._closing:
            self._frames.append(frame)
            self._bytes[frame.is_result] += len(frame.data)
            self._filled.set()

    async def drained(self) -> None:
        while self._bytes[False] > _MIB and not self._closing:
            self._room.clear()
            await self._room.wait()

    def close(self) -> list[str]:
        """Take no more frames. Drop the asks among those still queued, and return their request ids.

        `write` returns once the other frames are sent.
        """
        self._closing = True
        self._filled.set()
        self._room.set()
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
            self._bytes[frame.is_result] -= len(frame.data)
            self._room.set()
