"""A bounded set of connections, for callers that want more than one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Self, Unpack

from .client import Client, Options, connect


class Pool:
    """Up to `size` clients of one agent, opened as they are needed. They ask and call, and take no asks."""

    def __init__(self, url: str, *, token: str, size: int = 4, **options: Unpack[Options]) -> None:
        if size < 1:
            raise ValueError("A pool's size is at least 1.")
        own: Options = {**options, "capacity": 0, "instance": None}
        self._connect = partial(connect, url, token=token, **own)
        self._room = asyncio.Semaphore(size)
        self._idle: list[Client] = []
        self._opened = AsyncExitStack()

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[Client]:
        """Borrow a client, waiting while all are in use."""
        async with self._room:
            client = (
                self._idle.pop() if self._idle else await self._opened.enter_async_context(self._connect())
            )
            try:
                yield client
            finally:
                self._idle.append(client)

    async def close(self) -> None:
        await self._opened.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
