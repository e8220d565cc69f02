"""`run --a2a`"""

import asyncio
import logging
import ssl
from contextlib import suppress

from ...client import Answer, AskFailed, BridgeError, Client
from ..runner import CannotRun, Job, Runner
from ..state import StateDirectory
from .http import Unauthorized, Unreachable, checked_url, new_http_client
from .ledger import Entry, Ledger
from .peer import Peer, fetch_card
from .task import RemoteTask

logger = logging.getLogger("bridge")

_CHECK_SECONDS = 5
_RETRY_SECONDS = 1
# How long a send that is no longer wanted may go on, for the id of its task to come.
_LINGER_SECONDS = 60
_LINGER_AT_STOP_SECONDS = 5


class A2ARunner(Runner):
    """Makes a task at the peer for each ask, and keeps the agent online only while the peer is up."""

    subject = "The A2A agent's task"
    keeps_state = True

    def __init__(self, url: str, token: str | None, *, insecure: bool, tls: ssl.SSLContext | None) -> None:
        """Raises CannotRun."""
        self._url = checked_url(url, insecure=insecure)
        self._http = new_http_client(self._url, token, tls)
        self._peer: Peer | None = None
        self._is_up = False
        self._problem: str | None = None  # the last that was logged
        self._doubted = asyncio.Event()
        self._job_ended = asyncio.Event()
        self._running: dict[str, asyncio.Task[Answer]] = {}
        self._lingering: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        await self._check(thoroughly=True)

    async def restore(self, state: StateDirectory) -> None:
        self._ledger = Ledger(state)

    async def _check(self, *, thoroughly: bool) -> bool:
        """Say whether the peer is up. Raises CannotRun for what waiting would not mend."""
        try:
            card = await fetch_card(self._http, self._url)
            if thoroughly:
                peer = Peer(self._http, self._url, card)
                await peer.probe()
                self._peer, self.description = peer, peer.description
        except (Unreachable, AskFailed) as error:
            # A peer that has worked may lack its card for a while, as it is deployed again.
            if isinstance(error, Unauthorized) or (isinstance(error, AskFailed) and not self._peer):
                raise CannotRun(str(error)) from None
            if self._problem != (problem := str(error).rstrip(".")):
                logger.warning("The A2A agent is down, so this agent is offline: %s.", problem)
            self._problem, self._is_up = problem, False
        else:
            self._problem, self._is_up = None, True
        return self._is_up

    async def until_up(self) -> None:
        await self._stop_lingering()
        while not self._is_up:
            await asyncio.sleep(_RETRY_SECONDS)
            await self._check(thoroughly=True)

    def unfinished(self) -> list[str]:
        return list(self._ledger.entries)

    async def attend(self, client: Client) -> None:
        settling = asyncio.create_task(self._settle(client))
        try:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._doubted.wait(), _CHECK_SECONDS)
                is_doubted = self._doubted.is_set()
                self._doubted.clear()
                if settling.done():
                    settling.result()
                if not await self._check(thoroughly=is_doubted):
                    return
        finally:
            settling.cancel()

    async def answer(self, job: Job) -> Answer:
        assert self._peer
        request_id = job.ask.request_id
        task = RemoteTask(job, self._peer, self._ledger, self._doubted.set)
        work = self._running[request_id] = asyncio.create_task(task.run())
        try:
            return await asyncio.shield(work)
        finally:
            ending = asyncio.create_task(self._end(request_id, task, work))
            self._lingering.add(ending)
            ending.add_done_callback(self._lingering.discard)

    async def _end(self, request_id: str, task: RemoteTask, work: asyncio.Task[Answer]) -> None:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(task.is_traceable.wait(), _LINGER_SECONDS)
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
            del self._running[request_id]
            self._job_ended.set()

    async def _stop_lingering(self) -> None:
        if self._lingering:
            _, late = await asyncio.wait(self._lingering, timeout=_LINGER_AT_STOP_SECONDS)
            for ending in late:
                ending.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _settle(self, client: Client) -> None:
        """Once an ask has ended, in whatever way and even while `run` was down, end its task too."""
        await client.connected()
        while True:
            self._job_ended.clear()
            for request_id in self._ledger.entries.keys() - self._running.keys():
                with suppress(BridgeError, Unreachable):
                    asks = await client.list_asks(request_id=request_id, open_only=True)
                    if not asks and request_id not in self._running:
                        await self._cancel(self._ledger.entries[request_id])
                        self._ledger.delete(request_id)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._job_ended.wait(), _RETRY_SECONDS)

    async def _cancel(self, entry: Entry) -> None:
        assert self._peer
        if entry.is_over:
            return
        try:
            found = None if entry.task_id else await self._peer.find(entry.context_id, entry.message_id)
            if task_id := found.id if found else entry.task_id:
                await self._peer.cancel(task_id)
                logger.info("Ask %s has ended, so its task %r was cancelled", entry.request_id, task_id)
        except AskFailed as error:
            logger.warning("The task of ask %s could not be cancelled. %s", entry.request_id, error)

    async def close(self) -> None:
        await self._stop_lingering()
        await self._http.aclose()
