"""ACP over TCP, TLS, a Unix socket and memory."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from ...bus.errors import StartupError
from ...client.streams import MemoryLink, StreamLink
from ...client.transports import in_process
from ...protocol.frames import HELLO_SECONDS
from ...protocol.links import Link
from ...protocol.sizes import MAX_INPUT_BYTES
from ...relay.relay import Relay
from ..sockets import bind, url_of
from .session import AcpConnection


@asynccontextmanager
async def _serving(relay: Relay, listener: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay.tasks.spawn(AcpConnection(relay, StreamLink(reader, writer)).run())

    server = await asyncio.start_server(
        accept,
        sock=listener,
        limit=MAX_INPUT_BYTES,
        ssl=tls,
        ssl_handshake_timeout=HELLO_SECONDS if tls else None,
    )
    try:
        yield
    finally:
        server.close()


@asynccontextmanager
async def tcp_door(relay: Relay, host: str, port: int, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
    with bind(host, port, "acp.tcp") as listener:
        async with _serving(relay, listener, tls):
            yield url_of(listener, "tls" if tls else "tcp")


@asynccontextmanager
async def unix_door(relay: Relay, path: Path) -> AsyncIterator[str]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            if path.is_socket():
                with socket.socket(socket.AF_UNIX) as probe:
                    if probe.connect_ex(str(path)) == 0:
                        raise StartupError(f"acp.unix: another process is listening on {path}.")
                path.unlink()  # left by a bridge that was killed
            listener.bind(str(path))
        except OSError as error:
            raise StartupError(f"acp.unix: cannot listen on {path}: {error.strerror or error}.") from None
        try:
            async with _serving(relay, listener, None):
                yield f"unix://{path}"
        finally:
            path.unlink(missing_ok=True)


@contextmanager
def memory_door(relay: Relay) -> Iterator[str]:
    def accept() -> Link:
        near, far = MemoryLink.pair()
        relay.tasks.spawn(AcpConnection(relay, far).run())
        return near

    name = relay.bus.presence.bridge_id
    in_process[name] = accept
    try:
        yield f"memory://{name}"
    finally:
        del in_process[name]
