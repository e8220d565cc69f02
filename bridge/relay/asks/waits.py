"""Waiting for an outcome. The tracker wakes a waiter, having heard the inbox or read history itself."""

import asyncio

from ...bus.bus import Bus
from ...bus.errors import Unavailable
from ...bus.records import EndRecord
from ...config import Config
from ..agents.directory import Directory
from ..callers import Caller
from . import outcomes
from .ledger import Ledger, OpenAsk
from .outcomes import Fields
from .tracker import Tracker

# A wait that is over does not hang on a last look at history: its `pending` says that it could not look.
_LAST_LOOK_SECONDS = 2


class Waits:
    def __init__(
        self, config: Config, bus: Bus, directory: Directory, ledger: Ledger, tracker: Tracker
    ) -> None:
        self._config = config
        self._bus = bus
        self._directory = directory
        self._ledger = ledger
        self._tracker = tracker
        self._stopping = False

    def stop(self) -> None:
        """Answer every wait, now and from now on, with `pending`."""
        self._stopping = True
        for ask in self._ledger.asks.values():
            ask.wake()

    def deadline(self, caller: Caller, seconds: float | None) -> float:
        agent = self._directory.agents.get(caller.name)
        limit = ((agent and agent.max_wait_ms) or self._config.max_wait_ms) / 1000
        return asyncio.get_running_loop().time() + (limit if seconds is None else min(seconds, limit))

    async def wait(self, caller: Caller, ask: OpenAsk | EndRecord, deadline: float) -> Fields:
        if isinstance(ask, EndRecord):
            return outcomes.ended(ask)
        loop, confirmed = asyncio.get_running_loop(), True
        try:
            while not (ask.outcome or caller.gone or self._stopping):
                if self._ledger.children.count(ask.id) and (question := await self._question(ask)):
                    return ask.outcome or question
                if loop.time() >= deadline - 0.002:  # timers are no finer than this
                    async with asyncio.timeout(_LAST_LOOK_SECONDS):
                        await self._tracker.check_ended(ask)
                    break
                await self._sleep(caller, ask, deadline)
        except (Unavailable, TimeoutError):
            confirmed = False
        return ask.outcome or outcomes.pending(
            ask.entry, ask.claim is not None, ask.note, confirmed=confirmed
        )

    async def _sleep(self, caller: Caller, ask: OpenAsk, deadline: float) -> None:
        if ask.outcome or caller.gone or self._stopping:
            return
        loop = asyncio.get_running_loop()
        woken: asyncio.Future[None] = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        timer = loop.call_at(deadline, wake)
        ask.waiters.append(wake)
        caller.on_leave.add(wake)
        try:
            await woken
        finally:
            timer.cancel()
            ask.waiters.remove(wake)
            caller.on_leave.discard(wake)

    async def _question(self, ask: OpenAsk) -> Fields | None:
        """Return the oldest open question. The list is read afresh each time, since reads take a while."""
        passed: set[OpenAsk] = set()
        while child := next(
            (
                c
                for c in self._ledger.children[ask.id].values()
                if c.entry.question and c.stored and c not in passed
            ),
            None,
        ):
            passed.add(child)
            record = await self._bus.history.read_ask(child.id)
            if record and not await self._tracker.check_ended(child):
                return outcomes.questioned(ask.entry, record)
        return None
