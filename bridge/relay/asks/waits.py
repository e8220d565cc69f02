"""Waiting for an ask's outcome, or for a question about it."""

import asyncio
from collections.abc import Callable

from ...bus.bus import Bus
from ...bus.errors import Unavailable
from ...bus.records import EndRecord
from ...config import Config
from ...protocol.sizes import Fields
from ..agents.directory import Directory
from ..callers import Caller
from . import outcomes
from .ask import Accepted, Ask, AskChange, Closed, Opened
from .ender import Ender
from .open_asks import OpenAsks
from .state import Phase

# When a wait is over, history is read once more, for this long at most.
_LAST_READ_SECONDS = 2


class Waits:
    """Holds callers until their ask has news or their time is up."""

    def __init__(self, config: Config, bus: Bus, directory: Directory, asks: OpenAsks, ender: Ender) -> None:
        self._config = config
        self._bus = bus
        self._directory = directory
        self._asks = asks
        self._ender = ender
        self._waiters: dict[str, dict[Callable[[], None], None]] = {}  # by request id, in order
        self._stopping = False
        asks.changes.subscribe(self._ask_changed)

    def stop(self) -> None:
        """Answer every wait, now and from now on, with `pending`."""
        self._stopping = True
        for request_id in self._waiters:
            self._wake(request_id)

    def deadline(self, caller: Caller, seconds: float | None) -> float:
        """Return the loop time at which a wait that begins now gives `pending`."""
        agent = self._directory.agents.get(caller.name)
        limit = ((agent and agent.max_wait_ms) or self._config.max_wait_ms) / 1000
        return asyncio.get_running_loop().time() + (limit if seconds is None else min(seconds, limit))

    async def wait(self, caller: Caller, ask: Ask | EndRecord, deadline: float) -> Fields:
        """Return the ask's outcome, a question about it, or `pending`."""
        if isinstance(ask, EndRecord):
            return outcomes.ended(ask)
        loop, outcome, confirmed = asyncio.get_running_loop(), None, True
        try:
            while self._should_wait(caller, ask):
                if self._asks.by_parent[ask.id] and (question := await self._question(ask)):
                    return ask.state.outcome or question
                if loop.time() >= deadline - 0.002:  # timers are no finer than this
                    async with asyncio.timeout(_LAST_READ_SECONDS):
                        outcome = await self._ender.read_outcome(ask)
                    break
                await self._sleep(caller, ask, deadline)
        except (Unavailable, TimeoutError):
            confirmed = False
        is_delivered = ask.state.phase is Phase.DELIVERED
        return (
            outcome
            or ask.state.outcome
            or outcomes.pending(ask.entry, is_delivered, ask.state.note, confirmed=confirmed)
        )

    def _should_wait(self, caller: Caller, ask: Ask) -> bool:
        return self._asks.is_open(ask) and not caller.gone and not self._stopping

    async def _sleep(self, caller: Caller, ask: Ask, deadline: float) -> None:
        if not self._should_wait(caller, ask):
            return
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        timer = loop.call_at(deadline, wake)
        waiters = self._waiters.setdefault(ask.id, {})
        waiters[wake] = None
        caller.on_leave.add(wake)
        try:
            await woken
        finally:
            timer.cancel()
            caller.on_leave.discard(wake)
            del waiters[wake]
            if not waiters:
                del self._waiters[ask.id]

    async def _question(self, ask: Ask) -> Fields | None:
        """Return the oldest open question. The children can change during a read, so look afresh."""
        tried: set[Ask] = set()
        while True:
            children = self._asks.by_parent[ask.id].values()
            untried = (c for c in children if c.entry.question and c.state.is_accepted and c not in tried)
            if not (question := next(untried, None)):
                return None
            tried.add(question)
            record = await self._bus.history.read_ask(question.id)
            if record and not await self._ender.read_outcome(question):
                return outcomes.questioned(ask.entry, record)

    def _wake(self, request_id: str) -> None:
        for wake in self._waiters.get(request_id, ()):
            wake()

    def _ask_changed(self, change: AskChange) -> None:
        match change:
            case Closed(ask):
                self._wake(ask.id)
            case Accepted(ask) | Opened(ask) if ask.entry.question and ask.entry.parent_id:
                self._wake(ask.entry.parent_id)
