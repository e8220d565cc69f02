"""Ending an operation's wait when its HTTP client goes away."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.types import Receive

from ...relay.callers import Caller

# Most calls are over by then, and so never pay for a watching task.
WATCH_AFTER_SECONDS = 0.1


@contextmanager
def leaving_on_disconnect(
    caller: Caller, receive: Receive, after: float = WATCH_AFTER_SECONDS
) -> Iterator[None]:
    """The caller leaves when the client disconnects, or this block ends. Read the request's body first."""
    watchers: list[asyncio.Task[None]] = []

    async def watch() -> None:
        await receive()
        caller.leave()

    timer = asyncio.get_running_loop().call_later(
        after, lambda: watchers.append(asyncio.create_task(watch()))
    )
    try:
        yield
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
        caller.leave()
