"""A bot of the original protocol: it is sent wakes, and only its heartbeats are read."""

from contextlib import suppress

from ...protocol import frames
from ...protocol.addresses import Address
from ...protocol.errors import BridgeError
from ...protocol.sizes import encode
from ...relay.asks.outcomes import Fields
from .connection import Conduit

INSTANCE = "default"
_WAKE = ("request_id", "conversation_id", "from", "message", "files")


class OriginalSession(Conduit):
    async def read(self) -> None:
        while self.seat:
            with suppress(BridgeError):
                frame = frames.parse(await self.link.receive())
                if isinstance(frame, frames.Heartbeat):
                    self.relay.heartbeats.beat(self.seat.session.agent, frame.request_id, frame.note)
            await self.relay.bus.wire.drained()

    def deliver(self, frame: Fields, encoded: bytes) -> None:
        if frame["type"] == "ask":
            self.send(encode({field: frame[field] for field in _WAKE if field in frame}))
        elif frame["type"] == "call" and self.seat:
            refusal = frames.stamped(
                "error",
                str(self.seat.session.address),
                to=frame["from"],
                reply_to=frame["id"],
                code="METHOD_NOT_FOUND",
                message="This bot speaks the original protocol, which has asks but no calls.",
                details={},
            )
            self.relay.seats.send(Address.parse(frame["from"]), refusal)
