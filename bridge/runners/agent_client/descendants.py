"""The processes that an agent has started. Its commands are often outside its process group."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import psutil

_TERM_SECONDS = 2


def of(pid: int) -> list[psutil.Process]:
    """Parents come before their children."""
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def outlasting(processes: Sequence[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Wait for them to exit, and return those that have not after this long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while any(map(_is_running, processes)):
                await asyncio.sleep(0.02)
    return list(filter(_is_running, processes))


async def end(processes: Sequence[psutil.Process]) -> None:
    """SIGTERM, then SIGKILL. The order matters: a shell whose command ends first would run its next one."""
    try:
        for process in processes:
            with suppress(psutil.Error):
                process.terminate()
        await outlasting(processes, _TERM_SECONDS)
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
