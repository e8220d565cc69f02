"""The sessions on this bridge, and how a frame reaches one on any bridge."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from ...bus.bus import Bus
from ...bus.nats.reader import Delivery
from ...bus.records import Session
from ...protocol.addresses import Address
from ...protocol.errors import BridgeError
from ...protocol.frames import sized
from ...protocol.sizes import decode
from ..asks.outcomes import Fields
from .directory import Directory
from .events import Events

logger = logging.getLogger("bridge")


class Port(Protocol):
    """A door's side of a session."""

    def deliver(self, frame: Fields, encoded: bytes) -> None:
        """Queue a frame for the client, without blocking."""

    async def drained(self) -> None:
        """Wait while the client is behind with its reading."""

    def evict(self, error: BridgeError) -> None:
        """End the session, saying why."""


@dataclass(kw_only=True, eq=False)
class Seat:
    session: Session
    port: Port
    token: str = field(repr=False)
    # A bot of the original protocol cannot say what it has in hand, and stays open when it is replaced.
    original: bool = False
    active: bool = False
    in_hand: set[str] = field(default_factory=set)
    owed: bool = True  # asks that were claimed for this instance may be missing from `in_hand`
    woken: bool = False
    pump: asyncio.Task[None] | None = None

    @property
    def room(self) -> int:
        return 2**31 if self.session.capacity is None else self.session.capacity - len(self.in_hand)


class Seats:
    def __init__(self, bus: Bus, directory: Directory, events: Events) -> None:
        self.all: dict[str, Seat] = {}
        self.stopping = False
        self.on_offer: Callable[[Seat, Fields, bytes], None] = lambda *_: None
        self.on_change: list[Callable[[Address], None]] = []
        self._bus = bus
        self._directory = directory
        self._events = events
        # Those that hold their address, by agent and instance, and by subject.
        self._seated: defaultdict[str, dict[str | None, Seat]] = defaultdict(dict)
        self._by_subject: dict[str, Seat] = {}
        bus.presence.on_change = self._changed

    async def listen(self) -> None:
        await self._bus.wire.listen(self._bus.subjects.under("agent", "*", "*"), self._heard)

    def at(self, address: Address) -> Seat | None:
        return self._seated[address.agent].get(address.instance)

    def of(self, agent: str) -> Iterable[Seat]:
        return self._seated[agent].values()

    def enter(self, seat: Seat) -> None:
        """Seat a session that presence has stored."""
        session = seat.session
        seat.active = True
        self.all[session.session_id] = seat
        self._tell("agent.session.started", session, session_id=session.session_id)
        logger.log(_level(session), "%r connected", str(session.address))
        self._bus.presence.enter(session)
        self._evict_if_replaced(session)
        self._evict_if_revoked(seat)

    def leave(self, seat: Seat, reason: str, *, hung_up: bool) -> None:
        if seat.active:
            session, seat.active = seat.session, False
            del self.all[session.session_id]
            self._events.forget(seat)
            self._bus.presence.leave(session, hung_up=hung_up and not self.stopping)
            self._tell("agent.session.ended", session, session_id=session.session_id, reason=reason)
            logger.log(_level(session), "%r disconnected: %s", str(session.address), reason)

    def evict_revoked(self) -> None:
        for seat in list(self.all.values()):
            self._evict_if_revoked(seat)

    def send(self, address: Address, frame: Fields) -> None:
        """Publish a frame for an instance, at most once. Raises BridgeError if it is too large."""
        subject, encoded = self._bus.subjects.agent(address), sized(frame)
        self._bus.wire.publish(subject, encoded)
        if seat := self._by_subject.get(subject):
            self._hand(seat, frame, encoded)

    def _heard(self, delivery: Delivery) -> None:
        if seat := self._by_subject.get(delivery.subject):
            self._hand(seat, decode(delivery.data), delivery.data)

    def _hand(self, seat: Seat, frame: Fields, encoded: bytes) -> None:
        if frame["type"] == "ask":
            self.on_offer(seat, frame, encoded)  # it reaches the bot only once it is claimed
        else:
            seat.port.deliver(frame, encoded)

    def _changed(self, address: Address, before: Session | None, after: Session | None) -> None:
        subject = self._bus.subjects.agent(address)
        if seat := after and self.all.get(after.session_id):
            self._seated[address.agent][address.instance] = self._by_subject[subject] = seat
        elif self._by_subject.pop(subject, None):
            del self._seated[address.agent][address.instance]
        if before:
            self._evict_if_replaced(before)
        self._tell_lifecycle(before, after)
        for callback in self.on_change:
            callback(address)

    def _tell_lifecycle(self, before: Session | None, after: Session | None) -> None:
        presence = self._bus.presence
        was, now = (session if session and session.capacity != 0 else None for session in (before, after))
        if now and not was and now.bridge_id == presence.bridge_id:
            self._tell("agent.lifecycle.started", now)
        elif was and not now:
            orphaned = not presence.is_alive(was.bridge_id) and presence.speaks_for_the_dead()
            if orphaned or was.bridge_id == presence.bridge_id:
                self._tell("agent.lifecycle.stopped", was)

    def _evict_if_replaced(self, session: Session) -> None:
        seat, holder = self.all.get(session.session_id), self._bus.presence.holder(session.address)
        if seat and holder and holder is not session and not seat.original:
            if session.client_id and holder.client_id == session.client_id:
                # The client gave that attempt up, and its hello was stored late. It must try again.
                seat.port.evict(BridgeError("UNAVAILABLE", "Another session of this client took over."))
            else:
                seat.port.evict(BridgeError("REPLACED", f"Another copy of {session.address} connected."))

    def _evict_if_revoked(self, seat: Seat) -> None:
        if self._directory.owner(seat.token) != seat.session.agent:
            seat.port.evict(BridgeError("UNAUTHORIZED", "The token was revoked."))

    def _tell(self, topic: str, session: Session, **more: str) -> None:
        who = {"agent": session.agent, "instance": session.instance, "address": str(session.address)}
        self._events.announce(topic, who | more)


def _level(session: Session) -> int:
    return logging.DEBUG if session.capacity == 0 else logging.INFO
