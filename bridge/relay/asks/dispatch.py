"""Delivering asks to the sessions on this bridge. Nothing is sent that was not first claimed in JetStream."""

import asyncio
from contextlib import suppress

from ...bus.bus import Bus
from ...bus.deadlines import CLAIM_SECONDS, MAX_DELIVERIES
from ...bus.errors import Unavailable
from ...bus.records import AskRecord, Claim
from ...config import Config
from ...protocol.addresses import Address
from ...protocol.frames import stamped
from ...protocol.sizes import encode
from ...tasks import Tasks
from ..agents.sessions import Seat, Seats
from . import rules
from .ledger import Ledger, OpenAsk
from .outcomes import Fields, listed
from .routing import Routing
from .tracker import Tracker

_BATCH = 32
# An ask this young cannot have ended and had its claims purged, so winning a claim shows that it is open.
FRESH_MS = CLAIM_SECONDS * 1000 // 3

Frame = tuple[Fields, bytes]


def ask_frame(record: AskRecord, attempt: int) -> Fields:
    ids = {"request_id": record.request_id, "conversation_id": record.conversation_id}
    return stamped(
        "ask", record.sender, **ids, message=record.message, attempt=attempt, **listed(record.files)
    )


def cancel_frame(request_id: str, status: str) -> Fields | None:
    """Return what tells a target to stop, unless the ask ended by the target's own reply."""
    return None if status in ("ok", "failed") else stamped("cancel", request_id=request_id, reason=status)


class Dispatch:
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
        # News of accepted asks that got here before their entries did: id to frame, if there was one.
        self._early: dict[str, Frame | None] = {}
        seats.on_offer = self._offered
        seats.on_change.append(self._presence_changed)
        tracker.on_seen = self._seen
        tracker.on_stored = self._stored
        tracker.on_claim = self._claimed
        tracker.on_end = self._ended

    def _offered(self, seat: Seat, frame: Fields, encoded: bytes) -> None:
        self.accepted(frame["request_id"], (frame, encoded))

    def accepted(self, request_id: str, offer: Frame | None = None) -> None:
        """Take in the news that an ask was accepted, on this bridge or another."""
        if ask := self._ledger.asks.get(request_id):
            if offer and not ask.claim:
                ask.offer = offer
            self._tracker.stored(ask)
        else:
            self._early[request_id] = offer or self._early.get(request_id)

    def _seen(self, ask: OpenAsk) -> None:
        if ask.id in self._early:
            self.accepted(ask.id, self._early.pop(ask.id))

    def _stored(self, ask: OpenAsk) -> None:
        if ask.entry.instance in self._bus.presence.instances(ask.entry.to):
            self._wake(self._seats.at(ask.place))
        elif not ask.entry.question:
            self._wake_all(ask.entry.to)

    def _claimed(self, ask: OpenAsk) -> None:
        seat = self._seats.at(ask.place)
        if seat and ask.claim and ask.claim.session_id != seat.session.session_id:
            seat.owed = True
            self._wake(seat)

    def _ended(self, ask: OpenAsk, outcome: Fields) -> None:
        for seat in filter(None, map(self._seats.at, (ask.place, *ask.named_by))):
            if ask.id in seat.in_hand:
                seat.in_hand.remove(ask.id)
                if frame := cancel_frame(ask.id, outcome["status"]):
                    self._seats.send(seat.session.address, frame)
            if seat.owed or seat.session.capacity or seat.session.serial:
                self._wake(seat)

    def _presence_changed(self, address: Address) -> None:
        if seat := self._seats.at(address):
            seat.in_hand &= self._ledger.asks.keys()
            seat.owed = True
            self._wake(seat)
        if self._ledger.undelivered.count(address.agent):
            self._wake_all(address.agent)

    async def run(self) -> None:
        """Try again what failed or was not yet due. A lost message delays an ask but never strands it."""
        while True:
            overdue = dict(self._early)
            await asyncio.sleep(0.5)
            for seat in self._seats.all.values():
                if seat.owed or self._ledger.undelivered.count(seat.session.agent):
                    self._wake(seat)
            for request_id, offer in overdue.items():
                if offer and request_id in self._early and self._bus.wire.up.is_set():
                    self._tasks.spawn(self._fetch(request_id))  # the bucket's feed is behind
                self._early.pop(request_id, None)

    async def _fetch(self, request_id: str) -> None:
        with suppress(Unavailable):
            await self._tracker.find(request_id)

    def _wake_all(self, agent: str) -> None:
        for seat in self._seats.of(agent):
            self._wake(seat)

    def _wake(self, seat: Seat | None) -> None:
        if seat and seat.room > 0 and not self._seats.stopping:
            seat.woken = True
            if seat.pump is None or seat.pump.done():
                seat.pump = self._tasks.spawn(self._pump(seat))

    async def _pump(self, seat: Seat) -> None:
        while seat.woken and self._seats.at(seat.session.address) is seat:
            seat.woken = False
            batch = self._pick(seat)
            try:
                await self._deliver(seat, batch)
            except Unavailable:
                seat.owed = True
                return
            finally:
                for ask in batch:
                    ask.claiming = False
            seat.woken |= bool(batch)

    def _pick(self, seat: Seat) -> list[OpenAsk]:
        """Return what the seat should get next, in order: first what was its instance's already."""
        session, limit, batch = seat.session, min(seat.room, _BATCH), []
        if seat.owed:
            for ask in self._routing.held_by(session.address):
                if seat.original and ask.claim and ask.claim.session_id != session.session_id:
                    seat.in_hand.add(ask.id)  # it may have had the wake, and must not get two
                elif ask.id not in seat.in_hand:
                    batch.append(ask)
            seat.owed = len(batch) > limit
            del batch[max(limit, 0) :]
        wall = self._bus.clock.wall()
        for ask in self._ledger.undelivered[session.agent].values():
            if len(batch) >= limit or (ask.inherited and not ask.stored):
                break  # nothing overtakes the mailbox while a bridge that has just started checks it
            due = ask.stored and not ask.claiming and wall < rules.expires_at(ask, self._config)
            if due and self._routing.may_take(session, ask, wall):
                ask.claiming = True
                batch.append(ask)
        return batch

    async def _deliver(self, seat: Seat, batch: list[OpenAsk]) -> None:
        frames: list[Frame | BaseException | None]
        if len(batch) == 1:
            frames = [await self._prepare(seat, batch[0])]
        else:
            frames = await asyncio.gather(
                *(self._prepare(seat, ask) for ask in batch), return_exceptions=True
            )
        for ask, frame in zip(batch, frames, strict=True):
            if isinstance(frame, BaseException):
                raise frame
            await seat.port.drained()
            if frame and not ask.outcome and ask.id not in seat.in_hand and seat.active:
                seat.in_hand.add(ask.id)
                ask.heard(self._bus.clock.now())
                seat.port.deliver(*frame)

    async def _prepare(self, seat: Seat, ask: OpenAsk) -> Frame | None:
        """Win the right to deliver the ask to this session, and return its frame."""
        session, last, clock = seat.session, ask.claim, self._bus.clock
        if last is None or last.session_id != session.session_id:
            if last and last.instance != session.instance:
                return None
            if last and last.attempt >= MAX_DELIVERIES:
                reason = (
                    f"{session.agent} was given this ask {MAX_DELIVERIES} times and dropped it each time."
                )
                await self._tracker.end(ask, "failed", reason=reason)
                return None
            if last and seat.original:
                return None
            ours = Claim(
                attempt=last.attempt + 1 if last else 1,
                at=last.at if last else clock.wall(),
                instance=session.instance,
                session_id=session.session_id,
            )
            last = await self._bus.deadlines.claim(ask.id, ours)
            self._tracker.claimed(ask, last)
            if last.session_id != session.session_id:
                return None
        offer, ask.offer = ask.offer, None
        if offer and last.attempt == 1 and clock.wall() - ask.entry.started_at < FRESH_MS:
            return offer
        if await self._tracker.check_ended(ask):
            return None
        record = await self._bus.history.read_ask(ask.id)
        if record is None:
            await self._tracker.end(ask, "failed", reason="The ask's record was removed from history.")
            return None
        frame = ask_frame(record, last.attempt)
        encoded = encode(frame)
        self._bus.wire.publish(self._bus.subjects.agent(session.address), encoded)  # for observers
        return frame, encoded
