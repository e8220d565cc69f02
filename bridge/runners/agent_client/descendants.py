"""The processes that an agent has started. Its commands are often outside its process group."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import psutil

_TERM_SECONDS = 2


def of(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def parents(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.parents()
    return []


def with_variable(name: str, value: str) -> list[psutil.Process]:
    """A command that has detached has lost its parent, but still has the variables that it inherited."""
    return [
        each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get(name) == value
    ]


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _birth(process: psutil.Process) -> tuple[float, int]:
    with suppress(psutil.Error):
        return process.create_time(), process.pid
    return 0, process.pid


async def outlasting(processes: Sequence[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Wait for them to exit, and return those that have not after this long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while any(map(_is_running, processes)):
                await asyncio.sleep(0.02)
    return list(filter(_is_running, processes))


async def end(processes: Sequence[psutil.Process]) -> None:
    """SIGTERM, then SIGKILL. Oldest first, as a shell whose command ends first would run its next one."""
    processes = sorted(set(processes), key=_birth)
    try:
        for process in processes:
            with suppress(psutil.Error):
                process.terminate()
        await outlasting(processes, _TERM_SECONDS)
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
