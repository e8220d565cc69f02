"""The agent's processes, each of which works on one ask at a time.

An agent may share an MCP server among the sessions of a process: Hermes connects once for each name. With two
turns open in one, a call of the bridge's tools could not be traced to its ask.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ...protocol.ids import random_id
from .process import AgentProcess


@dataclass(eq=False)
class Worker:
    """A process, and the file from which its MCP servers learn the ask that it is working on."""

    process: AgentProcess
    parent_file: Path
    is_busy: bool = False
    is_started: bool = False
    seen: set[str] = field(default_factory=set)  # the sessions that it has opened, and not closed

    def set_parent(self, request_id: str) -> None:
        draft = self.parent_file.with_suffix(".part")
        draft.write_text(request_id)
        draft.replace(self.parent_file)


class Workers:
    """Lends out processes. It starts another only when none that is idle will do."""

    def __init__(self, new_process: Callable[[], AgentProcess], folder: Path) -> None:
        self._new_process = new_process
        self._folder = folder
        self._all: list[Worker] = []
        self._returned = asyncio.Event()

    def __len__(self) -> int:
        return len(self._all)

    def idle(self) -> list[Worker]:
        return [worker for worker in self._all if not worker.is_busy]

    def adopt(self, process: AgentProcess) -> None:
        self._add(process).is_started = True

    def _add(self, process: AgentProcess) -> Worker:
        self._all.append(worker := Worker(process, self._folder / f"parent-{random_id()[:8]}"))
        return worker

    @asynccontextmanager
    async def lend(self, session_id: str | None, home: Worker | None) -> AsyncIterator[Worker]:
        """Yield a running worker for a session, which is open in `home` if anywhere. Raises AgentError."""
        while home and home.is_busy and home.process.is_alive and not home.process.can_restore:
            self._returned.clear()
            await self._returned.wait()
        usable = [worker for worker in self.idle() if worker.process.is_alive]
        # A process that the session has left may still hold it as it was then.
        fresh = (worker for worker in usable if session_id not in worker.seen)
        worker = home if home and home in usable else next(fresh, None) or self._add(self._new_process())
        async with self.holding(worker):
            if not worker.is_started:
                if passed_over := self.idle():  # so that there are never more processes than slots
                    await self.retire(min(passed_over, key=lambda other: other.process.is_alive))
                await worker.process.start()
                worker.is_started = True
            yield worker

    @asynccontextmanager
    async def holding(self, worker: Worker) -> AsyncIterator[None]:
        worker.is_busy = True
        try:
            yield
        finally:
            if not (worker.is_started and worker.process.is_alive):
                await self.retire(worker)
            worker.is_busy = False
            self._returned.set()

    async def retire(self, worker: Worker) -> None:
        if worker in self._all:
            self._all.remove(worker)
            worker.parent_file.unlink(missing_ok=True)
            await worker.process.close()

    async def close(self) -> None:
        await asyncio.gather(*map(self.retire, list(self._all)))
