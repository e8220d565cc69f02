"""Sharing out the reads of NATS, so that one agent's many reads never stand before another's."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The agent for whom a task reads. The bridge's own work has no name.
reader = ContextVar("reader", default="")


@contextmanager
def reading_for(agent: str) -> Iterator[None]:
    """Count this task's reads as the agent's."""
    token = reader.set(agent)
    try:
        yield
    finally:
        reader.reset(token)


class ReadSlots:
    """A semaphore of which one reader may hold, or queue for, only a part."""

    def __init__(self, total: int, each: int) -> None:
        self._all = asyncio.Semaphore(total)
        self._own: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(each))

    async def acquire(self) -> Callable[[], None]:
        """Return the function that gives the slot back."""
        own = self._own[reader.get()]
        await own.acquire()
        try:
            await self._all.acquire()
        except BaseException:
            own.release()
            raise

        def release() -> None:
            self._all.release()
            own.release()

        return release
