"""The deadline watcher. Every bridge runs one over every open ask; the outcome's first write decides."""

import asyncio
import time
from collections.abc import Awaitable

from ...bus.bus import Bus
from ...bus.errors import Unavailable
from ...config import Config
from ...protocol.addresses import Address
from ...tasks import Tasks
from ..agents.sessions import Seats
from . import rules
from .deadlocks import WaitGraph
from .dispatch import FRESH_MS
from .ledger import Ledger, OpenAsk
from .routing import Routing
from .rules import Deadline, Moment, Target
from .tracker import Tracker

_TICK = 0.1
_AT_ONCE = 200
# A read this slow means that JetStream was away, and a reply may be waiting behind the same outage.
_STALL_SECONDS = 1
# A deadlock stays put. What merely looks like one, say after an ask with no wait, has this long to pass.
_DEADLOCK_SECONDS = 3


class Watcher:
    def __init__(
        self,
        config: Config,
        bus: Bus,
        ledger: Ledger,
        tracker: Tracker,
        routing: Routing,
        seats: Seats,
        tasks: Tasks,
    ) -> None:
        self._config = config
        self._bus = bus
        self._ledger = ledger
        self._tracker = tracker
        self._routing = routing
        self._seats = seats
        self._tasks = tasks
        self._busy = 0
        self._changed: set[str] = set()
        seats.on_change.append(self._presence_changed)

    def deadline(self, ask: OpenAsk, *, anywhere: bool = False) -> Deadline:
        """Return the ask's next deadline; with `anywhere`, even one that is another bridge's to enforce."""
        clock, target = self._bus.clock, self._whereabouts(ask)
        if anywhere and target is Target.ELSEWHERE:
            target = Target.HERE
        return rules.next_deadline(
            ask, target, Moment(clock.now(), clock.recovered_at, clock.wall()), self._config
        )

    def _whereabouts(self, ask: OpenAsk) -> Target:
        presence = self._bus.presence
        online = presence.instances(ask.entry.to)
        wanted = ask.place if ask.claim or ask.entry.bond == "named" else Address(ask.entry.to)
        if wanted.instance in online or (online and wanted.instance is None):
            ask.away_since = None
            return Target.HERE if self._seats.at(wanted) else Target.ELSEWHERE
        if ask.away_since is None:
            ask.away_since = self._bus.clock.now()
        return Target.HUNG_UP if presence.hung_up(wanted) else Target.CUT_OFF

    def _presence_changed(self, address: Address) -> None:
        now, back = self._bus.clock.now(), self._bus.presence.holder(address) is not None
        for ask in self._ledger.placed[address].values():
            ask.away_since, ask.review_at = None, 0
            if back and ask.silent_returns < rules.MAX_SILENT_RETURNS:
                ask.heard_at = now
                ask.silent_returns += 1
        self._changed.add(address.agent)

    async def run(self) -> None:
        clock, recovered_at = self._bus.clock, self._bus.clock.recovered_at
        while True:
            await asyncio.sleep(_TICK)
            if not clock.running:
                continue
            if clock.recovered_at != recovered_at:
                recovered_at = clock.recovered_at
                for ask in self._ledger.asks.values():
                    ask.doubt()
            while self._changed:
                for ask in self._ledger.undelivered[self._changed.pop()].values():
                    ask.review_at = 0
            now = clock.now()
            for ask in [ask for ask in self._ledger.asks.values() if ask.review_at <= now]:
                self._review(ask, now)

    def _review(self, ask: OpenAsk, now: float) -> None:
        if ask.offer and self._bus.clock.wall() - ask.entry.started_at > FRESH_MS:
            ask.offer = None
        ask.review_at = min(self.deadline(ask).at, ask.verify_at)
        if ask.review_at <= self._bus.clock.now() and not ask.under_review and self._busy < _AT_ONCE:
            self._start(ask, self._examine(ask))

    def _start(self, ask: OpenAsk, work: Awaitable[object]) -> None:
        async def guarded() -> None:
            try:
                await work
            except Unavailable:
                ask.doubt()
                await asyncio.sleep(1)
            finally:
                ask.under_review = False
                self._busy -= 1

        ask.under_review = True
        self._busy += 1
        self._tasks.spawn(guarded())

    async def _examine(self, ask: OpenAsk) -> None:
        clock, began = self._bus.clock, time.monotonic()
        await self._tracker.verify(ask)
        deadline = self.deadline(ask)
        if ask.outcome or deadline.at > clock.now() or not clock.running:
            return
        if time.monotonic() - began > _STALL_SECONDS:
            ask.heard_at, ask.away_since = clock.now(), None
        elif deadline.status != "expired" or await self._tracker.bar(ask):
            await self._tracker.end(ask, deadline.status, reason=deadline.explain(ask.entry.to))

    async def sweep(self) -> None:
        suspects: dict[OpenAsk, float] = {}
        while True:
            await asyncio.sleep(1)
            now = self._bus.clock.now()
            self._tracker.remove_leftovers()
            victims = WaitGraph(self._ledger, self._routing).victims()
            suspects = {ask: suspects.get(ask, now) for ask in victims}
            for ask, since in suspects.items():
                if now - since >= _DEADLOCK_SECONDS and not ask.under_review:
                    self._start(ask, self._tracker.end(ask, "deadlock", reason=victims[ask]))
