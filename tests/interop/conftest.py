import pytest
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from bridge.config import Config
from bridge.server import Bridge

from ..harness.bridge import NAMES, agent


@pytest.fixture
def sdk_bodies(monkeypatch):
    """The body of each request that reaches the SDK."""
    bodies, handle = [], StreamableHTTPSessionManager.handle_request

    async def watched(self, scope, receive, send):
        bodies.append(body := bytearray())

        async def copying():
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        await handle(self, scope, copying, send)

    monkeypatch.setattr(StreamableHTTPSessionManager, "handle_request", watched)
    return bodies


@pytest.fixture
async def bridge(nats_server, sdk_bodies):
    """A bridge in the test's own process, where a test can see which way a request went."""
    config = Config(agents=[agent(name) for name in NAMES], nats={"url": nats_server.url})
    async with Bridge(config, port=0) as bridge:
        yield bridge
