"""One system call for all that a connection is sent in one turn of the event loop.

uvicorn writes a response's head, its body and each WebSocket frame separately.
"""

import asyncio
from typing import Any

# More than this goes out at once, so that the transport's flow control sees it.
_HELD_BYTES = 32 * 1024


class BatchingTransport:
    """Stands in for a transport, and holds small writes until the end of the loop's turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._held = bytearray()
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held += data
        if len(self._held) > _HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        held, self._held = self._held, bytearray()
        if held and not self._transport.is_closing():
            self._transport.write(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def abort(self) -> None:
        self.flush()
        self._transport.abort()
