"""Waiting for an ask's outcome, or for a question about it."""

import asyncio

from ...bus.bus import Bus
from ...bus.errors import Unavailable
from ...bus.records import EndRecord
from ...config import Config
from ...protocol.sizes import Fields
from ..agents.directory import Directory
from ..callers import Caller
from ..waiters import Waiters, is_past
from . import outcomes
from .ask import Accepted, Ask, AskChange, Closed, Opened
from .ending.ender import Ender
from .open_asks import OpenAsks
from .state import Phase

# When a wait is over, history is read once more, for this long at most.
_LAST_READ_SECONDS = 2


class Waits:
    """Holds callers until their ask has news or their time is up."""

    def __init__(
        self, config: Config, bus: Bus, directory: Directory, asks: OpenAsks, ender: Ender, waiters: Waiters
    ) -> None:
        self._config = config
        self._bus = bus
        self._directory = directory
        self._asks = asks
        self._ender = ender
        self._waiters = waiters
        asks.changes.subscribe(self._ask_changed)

    def deadline(self, caller: Caller, seconds: float | None) -> float:
        """Return the loop time at which a wait that begins now gives `pending`."""
        agent = self._directory.agents.get(caller.name)
        limit = ((agent and agent.max_wait_ms) or self._config.max_wait_ms) / 1000
        return asyncio.get_running_loop().time() + (limit if seconds is None else min(seconds, limit))

    async def wait(self, caller: Caller, ask: Ask | EndRecord, deadline: float) -> Fields:
        """Return the ask's outcome, a question about it, or `pending`."""
        if isinstance(ask, EndRecord):
            return outcomes.ended(ask)
        outcome, confirmed = None, True
        caller.waiting_for.add(ask.id)
        try:
            while self._asks.is_open(ask) and self._waiters.may_wait(caller):
                if self._asks.by_parent[ask.id] and (question := await self._question(ask)):
                    return ask.state.outcome or question
                if is_past(deadline):
                    async with asyncio.timeout(_LAST_READ_SECONDS):
                        outcome = await self._ender.read_outcome(ask)
                    break
                if self._asks.is_open(ask):
                    await self._waiters.sleep(ask.id, caller, deadline)
        except (Unavailable, TimeoutError):
            confirmed = False
        finally:
            caller.waiting_for.discard(ask.id)
        is_delivered = ask.state.phase is Phase.DELIVERED
        return (
            outcome
            or ask.state.outcome
            or outcomes.pending(ask.entry, is_delivered, ask.state.note, confirmed=confirmed)
        )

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

    def _ask_changed(self, change: AskChange) -> None:
        match change:
            case Closed(ask):
                self._waiters.wake(ask.id)
            case Accepted(ask) | Opened(ask) if ask.entry.question and ask.entry.parent_id:
                self._waiters.wake(ask.entry.parent_id)
