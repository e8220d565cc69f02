"""Events: published on NATS, and passed to the sessions here that subscribe to them."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...bus.bus import Bus
from ...bus.nats.reader import Delivery
from ...protocol.addresses import BRIDGE, matches
from ...protocol.errors import BridgeError
from ...protocol.frames import sized, stamped
from ...protocol.sizes import decode, encode
from ..asks.outcomes import Fields
from .directory import Directory

if TYPE_CHECKING:
    from .sessions import Seat

logger = logging.getLogger("bridge")

_MAX_PATTERNS = 256


class Events:
    def __init__(self, bus: Bus, directory: Directory) -> None:
        # For the server's own use: called with the topic and data of this bridge's events, and of others'.
        self.on_own: list[Callable[[str, Fields], None]] = []
        self.on_foreign: list[Callable[[str, Fields], None]] = []
        self._bus = bus
        self._directory = directory
        self._patterns: dict[Seat, set[str]] = {}

    async def listen(self) -> None:
        await self._bus.wire.listen(self._bus.subjects.under("event", ">"), self._heard)

    def announce(self, topic: str, data: Fields) -> None:
        """Publish one of the bridge's own events. They never hold an agent's text."""
        self._send(BRIDGE, topic, data)
        for callback in self.on_own:
            callback(topic, data)

    def publish(self, seat: "Seat", topic: str, data: Any) -> None:
        name = seat.session.agent
        if topic.startswith("ask."):
            raise BridgeError("FORBIDDEN", "Topics under 'ask.' are the bridge's own.")
        if not self._directory.may_use_topic(name, "publish", topic):
            raise BridgeError("FORBIDDEN", f"No access rule lets {name} publish {topic!r}.")
        self._send(str(seat.session.address), topic, data)

    def subscribe(self, seat: "Seat", pattern: str) -> None:
        name = seat.session.agent
        if not self._directory.may_subscribe(name, pattern):
            raise BridgeError("FORBIDDEN", f"No access rule lets {name} subscribe to {pattern!r}.")
        if len(self._patterns.get(seat, set()) | {pattern}) > _MAX_PATTERNS:
            raise BridgeError("RATE_LIMITED", f"A session may have {_MAX_PATTERNS} subscriptions.")
        if seat.active:
            self._patterns.setdefault(seat, set()).add(pattern)

    def unsubscribe(self, seat: "Seat", pattern: str) -> None:
        self._patterns.get(seat, set()).discard(pattern)

    def forget(self, seat: "Seat") -> None:
        self._patterns.pop(seat, None)

    def _send(self, sender: str, topic: str, data: Any) -> None:
        frame = stamped("event", sender, payload={"topic": topic, "data": data})
        encoded = sized(frame)
        self._bus.wire.publish(self._bus.subjects.event(topic), encoded)
        self._fan_out(topic, frame, encoded)

    def _heard(self, delivery: Delivery) -> None:
        try:
            frame = decode(delivery.data)
        except ValueError:
            frame = None
        match frame:
            case {"type": "event", "from": str(sender), "payload": {"topic": str(topic), "data": data}}:
                # Encoded afresh only if it has line breaks, which would split it on TCP.
                self._fan_out(topic, frame, encode(frame) if b"\n" in delivery.data else delivery.data)
                if sender == BRIDGE:
                    for callback in self.on_foreign:
                        callback(topic, data)
            case _:
                logger.warning("Ignored a message on %r: it is not an event frame", delivery.subject[:200])

    def _fan_out(self, topic: str, frame: Fields, encoded: bytes) -> None:
        for seat, patterns in list(self._patterns.items()):
            wanted = any(matches(pattern, topic) for pattern in patterns)
            if wanted and self._directory.may_use_topic(seat.session.agent, "subscribe", topic):
                seat.port.deliver(frame, encoded)
