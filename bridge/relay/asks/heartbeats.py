"""Heartbeats: heard by every bridge's watcher, and written to the ask's entry by the one that holds it."""

from contextlib import suppress

from ...bus.bus import Bus
from ...bus.errors import Unavailable
from ...bus.nats.reader import Delivery
from ...config import Config
from ...protocol.frames import MAX_NOTE_CHARS
from ...protocol.ids import is_request_id
from ...protocol.sizes import decode, encode
from ...tasks import Tasks
from ..agents.sessions import Seats
from .ledger import Ledger, OpenAsk
from .tracker import Tracker


class Heartbeats:
    def __init__(
        self, config: Config, bus: Bus, ledger: Ledger, tracker: Tracker, seats: Seats, tasks: Tasks
    ) -> None:
        self._window = config.ask_timeout_ms / 1000
        self._bus = bus
        self._ledger = ledger
        self._tracker = tracker
        self._seats = seats
        self._tasks = tasks

    async def listen(self) -> None:
        await self._bus.wire.listen(self._bus.subjects.under("heartbeat", "*", "*"), self._heard)

    def beat(self, agent: str, request_id: str, note: str | None) -> None:
        """Pass on a heartbeat from a door. One for somebody else's ask does nothing."""
        if is_request_id(request_id):
            subject = self._bus.subjects.heartbeat(agent, request_id)
            frame = {"type": "heartbeat", "request_id": request_id}
            if note is not None:
                frame["note"] = note = note[:MAX_NOTE_CHARS]
            self._bus.wire.publish(subject, encode(frame))
            if ask := self._addressed(subject):
                self._extend(ask, note)

    def _heard(self, delivery: Delivery) -> None:
        if ask := self._addressed(delivery.subject):
            note = None
            with suppress(ValueError, AttributeError):  # a bot on NATS may send any body, or none
                note = decode(delivery.data).get("note")
            self._extend(ask, note[:MAX_NOTE_CHARS] if isinstance(note, str) else None)

    def _addressed(self, subject: str) -> OpenAsk | None:
        """The name in the subject is the sender's: NATS permissions and the doors both see to that."""
        ask = self._ledger.asks.get(subject.rpartition(".")[2])
        return ask if ask and subject == self._bus.subjects.heartbeat(ask.entry.to, ask.id) else None

    def _extend(self, ask: OpenAsk, note: str | None) -> None:
        now = self._bus.clock.now()
        ask.heard(now)
        if note is not None:
            ask.note = note
        pause = self._window / 2 if ask.note == ask.entry.note else min(1, self._window / 2)
        if now - ask.renewed_at >= pause and self._seats.at(ask.place):
            ask.renewed_at = now
            ask.entry = ask.entry.model_copy(update={"note": ask.note})
            self._tasks.spawn(self._renew(ask))

    async def _renew(self, ask: OpenAsk) -> None:
        with suppress(Unavailable):
            if not ask.outcome:
                await self._bus.deadlines.renew(ask.entry)
                if await self._tracker.check_ended(ask):
                    self._bus.deadlines.remove(ask.id)
