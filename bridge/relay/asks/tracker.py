"""Keeps the ledger true to what is stored, and is the one place where an ask ends."""

import logging
from collections.abc import Callable

from ...bus.bus import Bus
from ...bus.nats.reader import Delivery
from ...bus.records import Claim, EndRecord, Entry
from ...protocol.ids import is_request_id
from ...protocol.results import Ending, FileInfo
from ...protocol.sizes import decode, encode
from ..agents.events import Events
from . import outcomes
from .ledger import Ledger, OpenAsk
from .outcomes import Fields

logger = logging.getLogger("bridge")

# An entry whose record has not followed in this time belongs to an ask that was never accepted.
ORPHAN_SECONDS = 30
_FIRST_VERIFY_SECONDS = 5
_MAX_VERIFY_SECONDS = 60
_NEVER_STORED = "The bridge could not store this ask, and nobody was given it. Ask again with a new key."


class Tracker:
    def __init__(self, bus: Bus, ledger: Ledger, events: Events) -> None:
        self.on_seen: Callable[[OpenAsk], None] = lambda ask: None
        self.on_stored: Callable[[OpenAsk], None] = lambda ask: None
        self.on_claim: Callable[[OpenAsk], None] = lambda ask: None
        self.on_end: Callable[[OpenAsk, Fields], None] = lambda ask, outcome: None
        self._bus = bus
        self._ledger = ledger
        self._events = events
        # Asks that have ended but whose delete marker has yet to come round, and when we learned it.
        self._closing: dict[str, float] = {}
        bus.deadlines.on_entry = self._entry_heard
        bus.deadlines.on_claim = self._claim_heard
        bus.deadlines.on_removal = self._removal_heard

    async def listen(self) -> None:
        await self._bus.wire.listen(self._bus.subjects.under("inbox", "*", "*"), self._outcome_heard)

    def track(self, entry: Entry) -> OpenAsk:
        """Return the ledger's ask with this id, adding it if need be."""
        if known := self._ledger.asks.get(entry.request_id):
            return known
        now = self._bus.clock.now()
        ask = self._ledger.add(entry, now)
        ask.review_at = ask.verify_at = now + 1
        if claim := self._bus.deadlines.last_claim(entry.request_id):
            self.claimed(ask, claim)
        self.on_seen(ask)
        return ask

    def stored(self, ask: OpenAsk) -> None:
        """Note that the ask's record is in history. Only now may it be delivered."""
        if ask.stored or ask.outcome:
            return
        ask.stored, ask.review_at = True, 0
        parent_id = ask.entry.parent_id
        if parent_id is None:
            if ask.verify_at:
                ask.verify_at = self._bus.clock.now() + _FIRST_VERIFY_SECONDS
        elif parent := self._ledger.asks.get(parent_id):
            if ask.entry.question:
                parent.wake()
        else:
            ask.doubt()
        self.on_stored(ask)

    def claimed(self, ask: OpenAsk, claim: Claim) -> None:
        if self._ledger.claim(ask, claim, self._bus.clock.now()):
            self.on_claim(ask)

    async def bar(self, ask: OpenAsk) -> bool:
        """Race the first delivery for its claim, and say whether the ask can now never be delivered."""
        claim = await self._bus.deadlines.claim(ask.id, Claim(attempt=1, at=self._bus.clock.wall()))
        if claim.session_id:
            self.claimed(ask, claim)
        return claim.session_id is None

    async def find(self, request_id: str) -> OpenAsk | EndRecord | None:
        """Look an id up, in history if the ledger does not have it."""
        if not is_request_id(request_id):
            return None
        if (ask := self._ledger.asks.get(request_id)) and ask.stored:
            return ask
        record = await self._bus.history.read_ask(request_id)
        if record is None:
            return await self._bus.history.read_end(request_id)
        if end := await self._bus.history.outcome_of(record):
            return end
        ask = self.track(record.entry())
        ask.doubt()  # it may have ended since that read
        self.stored(ask)
        return ask

    async def end(
        self,
        ask: OpenAsk,
        status: Ending,
        *,
        answer: str | None = None,
        reason: str | None = None,
        files: list[FileInfo] | None = None,
    ) -> EndRecord:
        """Race for the ask's one outcome, and return the winner. Raises Unavailable."""
        entry = ask.entry
        ours = EndRecord(
            request_id=entry.request_id,
            conversation_id=entry.conversation_id,
            sender=entry.sender,
            to=entry.to,
            started_at=entry.started_at,
            ended_at=max(self._bus.clock.wall(), entry.started_at),
            status=status,
            answer=answer,
            reason=reason,
            files=files,
            instance=ask.place.instance,
        )
        winner = await self._bus.history.end(ours)
        outcome = outcomes.ended(winner)
        if winner is ours:
            self._announce(ours, outcome)
        self._close(ask, outcome)
        return winner

    def _announce(self, end: EndRecord, outcome: Fields) -> None:
        self._bus.wire.publish(self._bus.subjects.inbox(end.sender, end.request_id), encode(outcome))
        took = end.ended_at - end.started_at
        self._events.announce("ask.ended", summary(end) | {"status": end.status, "duration_ms": took})
        logger.info(
            "Ask %s %r -> %r ended %s after %d ms", end.request_id, end.sender, end.to, end.status, took
        )

    async def check_ended(self, ask: OpenAsk) -> bool:
        """Read the ask's outcome, if we have not heard it, and say whether it has one."""
        if not ask.outcome and (end := await self._bus.history.outcome_of(ask.entry)):
            self._close(ask, outcomes.ended(end))
        return ask.outcome is not None

    async def verify(self, ask: OpenAsk) -> None:
        """Finish whatever a killed bridge or a lost message left undone for this ask."""
        now, entry = self._bus.clock.now(), ask.entry
        age = now - ask.seen_at
        ask.verify_at = now + min(max(2 * age, _FIRST_VERIFY_SECONDS), _MAX_VERIFY_SECONDS)
        if await self.check_ended(ask):
            return
        if not ask.stored:
            record = await self._bus.history.read_ask(ask.id)
            ask.inherited = False
            if record:
                self.stored(ask)
            elif now - max(ask.seen_at, self._bus.clock.recovered_at) > ORPHAN_SECONDS:
                # Closed with an outcome and not merely deleted, since the record may still land.
                if await self.bar(ask):
                    await self.end(ask, "failed", reason=_NEVER_STORED)
            else:
                ask.verify_at = now + 1
        elif ask.id not in self._bus.deadlines:
            if await self._bus.history.was_purged(ask.id):
                # It ended and left history while this bridge was away. Ending it would be the second time.
                self._close(ask, outcomes.unknown_request(ask.id).outcome)
                return
            if age > _FIRST_VERIFY_SECONDS:
                await self._bus.deadlines.renew(entry)
        if ask.stored and entry.parent_id and entry.parent_id not in self._ledger.asks:
            parent = await self._bus.history.read_end(entry.parent_id)
            if parent and parent.status != "ok":
                await self.end(
                    ask, "cancelled", reason=f"The ask that it was part of ended as {parent.status}."
                )

    def _close(self, ask: OpenAsk, outcome: Fields) -> None:
        if not ask.outcome:
            self._bus.deadlines.remove(ask.id)
            self._forget(ask, outcome)

    def _forget(self, ask: OpenAsk, outcome: Fields) -> None:
        ask.outcome, ask.offer = outcome, None
        self._ledger.remove(ask)
        self._closing[ask.id] = self._bus.clock.now()
        ask.wake()
        if not outcome["ok"]:
            for child in self._ledger.children[ask.id].values():
                child.doubt()
        self.on_end(ask, outcome)

    def remove_leftovers(self) -> None:
        """Delete again the entries whose deletion was lost."""
        due = self._bus.clock.now() - 2
        for request_id in [request_id for request_id, at in self._closing.items() if at < due]:
            if request_id in self._bus.deadlines:
                self._bus.deadlines.remove(request_id)
            else:
                del self._closing[request_id]

    def _entry_heard(self, request_id: str, data: bytes) -> None:
        if request_id in self._closing:
            return
        ask = self._ledger.asks.get(request_id)
        if ask is None:
            ask = self.track(Entry.decode(data))
            if not self._bus.deadlines.bucket.synced.is_set():
                ask.inherited = True
                ask.doubt()
        elif ask.note is None and b'"note":' in data:
            ask.note = Entry.decode(data).note

    def _claim_heard(self, request_id: str, attempt: int, data: bytes) -> None:
        ask = self._ledger.asks.get(request_id)
        if ask and not (ask.claim and ask.claim.attempt >= attempt):
            self.claimed(ask, Claim.decode(data))

    def _removal_heard(self, request_id: str) -> None:
        self._closing.pop(request_id, None)
        if ask := self._ledger.asks.get(request_id):
            ask.doubt()

    def _outcome_heard(self, delivery: Delivery) -> None:
        if ask := self._ledger.asks.get(delivery.subject.rpartition(".")[2]):
            self._forget(ask, decode(delivery.data))


def summary(ask: Entry | EndRecord) -> Fields:
    """What events say of an ask."""
    ids = {"request_id": ask.request_id, "conversation_id": ask.conversation_id}
    return ids | {"from": ask.sender, "to": ask.to, "started_at": ask.started_at}
