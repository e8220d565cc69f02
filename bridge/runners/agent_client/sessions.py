"""The agent's sessions: one for each asker in each conversation."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acp import schema
from pydantic import BaseModel, RootModel

from ...client import Ask
from ...protocol.content import json_text
from ...protocol.ids import random_id
from ..state import Record, StateDirectory
from .process import AgentError, AgentProcess, Refused
from .usage import Meter
from .workers import Worker, Workers

logger = logging.getLogger("bridge")

_Anything = RootModel[Any]


class StoredSession(Record):
    """What it takes to have the agent restore a session."""

    session_id: str
    directory: str
    cost_usd: float = 0  # the agent's running total, which goes on after a restore


class _Opened(BaseModel):
    """What is used of the result of session/new, session/load or session/resume."""

    sessionId: str | None = None
    models: Any = None
    configOptions: Any = None

    @property
    def model(self) -> str | None:
        """Agents name it in either place. It is only a label, so anything odd is passed over."""
        options = self.configOptions if isinstance(self.configOptions, list) else []
        for place in (*options, self.models):
            match place:
                case {"category": "model", "currentValue": str(name)} | {"currentModelId": str(name)}:
                    return name[:200]
        return None


@dataclass(eq=False)
class Session:
    """One asker's side of one conversation."""

    folder: Path  # for the files that it is sent
    id: str = ""  # the agent's; empty until it has made one
    worker: Worker | None = None  # where it is open
    meter: Meter = field(default_factory=Meter)
    is_just_restored: bool = False
    is_forgotten: bool = False  # the agent could not restore the earlier turns
    was_interrupted: bool = False  # its last turn did not run to its end
    users: int = 0
    used_at: float = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(frozen=True)
class Tools:
    """How to start the MCP server that gives an agent the bridge's tools."""

    command: Sequence[str]
    login: Mapping[str, str]

    def server(self, parent_file: Path) -> schema.McpServerStdio:
        env = {**self.login, "HERMES_BRIDGE_PARENT_FILE": str(parent_file)}
        return schema.McpServerStdio(
            name="bridge",
            command=self.command[0],
            args=list(self.command[1:]),
            env=[schema.EnvVariable(name=name, value=value) for name, value in env.items()],
        )


class Sessions:
    """Opens or restores the session of each ask, and closes those that have long been idle."""

    def __init__(self, workers: Workers, state: StateDirectory, scratch: Path, tools: Tools) -> None:
        self._workers = workers
        self._stored = state.records("sessions", StoredSession)
        self._stored.prune()
        self._scratch = scratch
        self._tools = tools
        self._open: dict[str, Session] = {}

    @asynccontextmanager
    async def of(self, ask: Ask) -> AsyncIterator[tuple[Session, AgentProcess]]:
        """Yield the ask's session, open in a process that does nothing else meanwhile. Raises AgentError."""
        key = json_text([ask.sender, ask.conversation_id])
        session = self._open[key] = self._open.get(key) or self._recall(key)
        session.users += 1
        try:
            async with session.lock, self._workers.lend(session.id, session.worker) as worker:
                worker.set_parent(ask.request_id)
                try:
                    if session.worker is not worker:
                        await self._open_in(worker, session)
                        self._store(key, session)
                    yield session, worker.process
                finally:
                    worker.set_parent("")
                    self._store(key, session)
        finally:
            session.users -= 1
            session.used_at = time.monotonic()

    def _recall(self, key: str) -> Session:
        session = Session(self._scratch / f"files-{random_id()[:8]}")
        if stored := self._stored.get(key):
            if stored.directory == os.getcwd():
                session.id, session.meter.cost_usd = stored.session_id, stored.cost_usd
            else:  # the agent could go on working in the old one
                session.is_forgotten = True
        return session

    def _store(self, key: str, session: Session) -> None:
        if session.id:
            stored = StoredSession(
                session_id=session.id, directory=os.getcwd(), cost_usd=session.meter.cost_usd
            )
            self._stored.put(key, stored)

    async def _open_in(self, worker: Worker, session: Session) -> None:
        if session.id and worker.process.can_restore:
            try:
                return await self._restore(worker, session)
            except Refused as error:
                logger.warning("Session %r could not be restored, so a new one begins. %s", session.id, error)
        await self._begin(worker, session)

    async def _restore(self, worker: Worker, session: Session) -> None:
        """No listener is set yet, so the history that the agent replays is not taken for an answer."""
        worker.seen.add(session.id)
        method = "session/load" if worker.process.capabilities.load_session else "session/resume"
        server = self._tools.server(worker.parent_file)
        request = schema.LoadSessionRequest(cwd=os.getcwd(), session_id=session.id, mcp_servers=[server])
        opened = (await worker.process.call(method, request, RootModel[_Opened | None])).root or _Opened()
        session.meter = Meter(agent=worker.process.name, model=opened.model, cost_usd=session.meter.cost_usd)
        session.worker, session.is_just_restored = worker, True

    async def _begin(self, worker: Worker, session: Session) -> None:
        opened = await new_session(worker.process, [self._tools.server(worker.parent_file)])
        session.is_forgotten |= bool(session.id)
        session.id = opened.sessionId or ""
        worker.seen.add(session.id)
        session.meter = Meter(agent=worker.process.name, model=opened.model)
        session.worker = worker

    async def begin_again(self, session: Session) -> None:
        """Put a new session of the agent's in place of one that is open. Raises AgentError."""
        assert session.worker
        await self._begin(session.worker, session)

    async def close_idle(self, seconds: float) -> None:
        """Close the sessions that have been idle this long, and stop the processes that are then spare."""
        for key, session in list(self._open.items()):
            worker = session.worker
            if session.users or time.monotonic() - session.used_at < seconds or (worker and worker.is_busy):
                continue
            del self._open[key]
            shutil.rmtree(session.folder, ignore_errors=True)
            if worker and worker.process.is_alive:
                async with self._workers.holding(worker):
                    await close_session(worker.process, session.id)
                    if worker.process.session_capabilities.close:
                        worker.seen.discard(session.id)
        for worker in self._workers.idle():
            if worker.is_busy or any(session.worker is worker for session in self._open.values()):
                continue
            # Only stopping frees the sessions of an agent that cannot close them.
            is_cluttered = worker.seen and not worker.process.session_capabilities.close
            if len(self._workers) > 1 or is_cluttered:
                await self._workers.retire(worker)


async def new_session(process: AgentProcess, servers: Sequence[schema.McpServerStdio]) -> _Opened:
    """Raises AgentError."""
    request = schema.NewSessionRequest(cwd=os.getcwd(), mcp_servers=[*servers])
    opened = await process.call("session/new", request, _Opened)
    if not opened.sessionId:
        raise Refused("The agent's result for session/new has no sessionId.")
    return opened


async def close_session(process: AgentProcess, session_id: str, *, delete: bool = False) -> None:
    """Do as much of it as the agent can."""
    can = process.session_capabilities
    method = "session/delete" if delete and can.delete else "session/close" if can.close else None
    if method:
        with suppress(AgentError):
            await process.call(method, schema.CloseSessionRequest(session_id=session_id), _Anything)
