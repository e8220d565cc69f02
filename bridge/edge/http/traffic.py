"""What the bridge needs of a WebSocket beyond ASGI, which hides pongs and makes each send costly."""

import struct

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.http11 import Request
from websockets.protocol import OPEN

from ...emitter import Emitter

TRAFFIC = "hermes_bridge.traffic"

_WHOLE_TEXT = 0x81  # the first byte of a text message's only frame


def text_frame(utf8: bytes) -> bytes:
    """Frame a message as a server does that has no extensions: RFC 6455, section 5.2."""
    if (size := len(utf8)) < 126:
        return struct.pack("!BB", _WHOLE_TEXT, size) + utf8
    if size < 2**16:
        return struct.pack("!BBH", _WHOLE_TEXT, 126, size) + utf8
    return struct.pack("!BBQ", _WHOLE_TEXT, 127, size) + utf8


class TrafficProtocol(WebSocketsSansIOProtocol):
    """uvicorn's WebSocket protocol. The scope's `extensions` get `try_send`, and an emitter of bytes read."""

    _traffic: Emitter[int] | None = None

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if hasattr(self, "scope"):  # a bad handshake gets none
            self._traffic = Emitter()
            self.scope["extensions"][TRAFFIC] = {"emitter": self._traffic, "try_send": self.try_send}

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._traffic:  # a reference cycle, which would keep the buffers
            del self.scope["extensions"][TRAFFIC]["try_send"]

    def data_received(self, data: bytes) -> None:
        if self._traffic:
            self._traffic.emit(len(data))
        super().data_received(data)

    def try_send(self, utf8: bytes) -> bool:
        """Send a text message, unless the client is behind or gone. ASGI deals with those cases."""
        if self.conn.state is not OPEN or self.transport.is_closing() or not self.writable.is_set():
            return False
        self.transport.write(text_frame(utf8))
        return True
