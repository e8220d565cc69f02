"""uvicorn, run as one part of the bridge and not as its owner."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from ...protocol.sizes import MAX_INPUT_BYTES
from ..listeners import Listeners
from ..sockets import bind, url_of
from .headers import headers_of
from .protocols import HttpProtocol, WebSocketProtocol


class _Server(uvicorn.Server):
    """uvicorn's server, without its signal handlers."""

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the bridge: it must answer waiting callers before their requests are cut."""
        yield


def _heeding_proxies(app: ASGIApp, trusted: list[str] | str) -> ASGIApp:
    """Apply uvicorn's handling of X-Forwarded headers, but only to the requests that have one."""
    proxied = cast(ASGIApp, ProxyHeadersMiddleware(cast(Any, app), trusted))

    def choose(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        headers = headers_of(scope)
        is_proxied = b"x-forwarded-for" in headers or b"x-forwarded-proto" in headers
        return (proxied if is_proxied else app)(scope, receive, send)

    return choose


@asynccontextmanager
async def http_door(
    app: ASGIApp,
    listeners: Listeners,
    sender_of: Callable[[HTTPConnection], str | None],
    host: str,
    port: int,
    tls: ssl.SSLContext | None,
) -> AsyncIterator[str]:
    """Serve `app`, and yield its URL. `sender_of` names a request's sender, if that is known."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        proxy_headers=False,
        ws=WebSocketProtocol,
        lifespan="off",
        log_config=None,
        access_log=False,  # it would print query strings
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
        ws_max_size=MAX_INPUT_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=10,  # under any usual proxy's read timeout; the pongs show that a bot is awake
        ws_ping_timeout=60,
    )
    config.load()
    config.loaded_app = _heeding_proxies(app, config.forwarded_allow_ips)
    server = _Server(config)
    with bind(host, port, "--port or PORT") as listener:
        url = url_of(listener, "https" if tls else "http")
        serving = asyncio.create_task(server.serve(sockets=[]))  # `listeners` accepts in its place
        try:
            while not server.started and not serving.done():
                await asyncio.sleep(0.01)
            protocol = partial(HttpProtocol, config, server.server_state, sender_of)
            async with listeners.accepting(listener, tls, protocol):
                yield url
        finally:
            listener.close()
            server.should_exit = True
            await serving
