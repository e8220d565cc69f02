"""Opening all that is served over HTTP."""

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from ...relay.relay import Relay
from ..listeners import Listeners
from ..mcp.door import McpDoor
from ..page.markdown import Markdown
from .app import create_app, sender_of
from .metrics import SinkFeed
from .server import http_door


@asynccontextmanager
async def http_doors(
    relay: Relay,
    feeds: Sequence[SinkFeed],
    listeners: Listeners,
    sign_in_advice: str | None,
    host: str,
    port: int,
    tls: ssl.SSLContext | None,
) -> AsyncIterator[str]:
    """Open the doors and the web page, and yield the URL that they share."""
    mcp, markdown = McpDoor(relay), Markdown()
    app = create_app(relay, mcp, markdown, feeds, listeners, sign_in_advice)
    async with mcp.running():
        try:
            async with http_door(app, listeners, partial(sender_of, relay), host, port, tls) as url:
                yield url
        finally:
            await markdown.close()
