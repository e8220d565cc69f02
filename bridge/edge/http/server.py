"""uvicorn, run as one part of the bridge and not as its owner."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.types import ASGIApp

from ...protocol.sizes import MAX_INPUT_BYTES
from ..sockets import bind, url_of


class _Server(uvicorn.Server):
    """uvicorn's server, without its signal handlers."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the bridge: it must answer waiting callers before their requests are cut."""
        yield


@asynccontextmanager
async def http_door(app: ASGIApp, host: str, port: int, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
    config = uvicorn.Config(
        app,
        http="httptools",
        lifespan="off",
        log_config=None,
        access_log=False,  # it would print query strings
        server_header=False,
        backlog=4096,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
        ws_max_size=MAX_INPUT_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=10,  # under any usual proxy's read timeout
        ws_ping_timeout=60,
    )
    config.load()
    config.ssl = tls
    server = _Server(config)
    with bind(host, port, "--port or PORT") as listener:
        url = url_of(listener, "https" if tls else "http")
        serving = asyncio.create_task(server.serve([listener]))
        try:
            while not server.started and not serving.done():
                await asyncio.sleep(0.01)
            yield url
        finally:
            server.should_exit = True
            await serving
