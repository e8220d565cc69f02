"""How the run's clients reach the bridges."""

import asyncio
import json
from contextlib import closing, contextmanager

from benchmarks.poster import Poster
from bridge import BridgeError

from ..harness.bridge import token

UNAVAILABLE = {"ok": False, "status": "unavailable", "error": "unavailable"}


def socket_url(port):
    return f"ws://127.0.0.1:{port}/bridge/connect"


def over_acp(client):
    """Return `perform(operation, **arguments)`, for which a lost connection is `unavailable`."""

    async def perform(operation, **arguments):
        try:
            return await client.perform(operation, arguments)
        except BridgeError as error:
            if error.code != "UNAVAILABLE":
                raise
            return UNAVAILABLE

    return perform


@contextmanager
def over_mcp(port, name):
    """The same by bare HTTP. The SDK's client does not outlive a broken connection, and with thousands of
    calls waiting, as in an outage, a full HTTP client takes so long that the asker misses its questions.
    """
    headers = [
        f"Authorization: Bearer {token(name)}",
        "Accept: application/json, text/event-stream",
        "MCP-Protocol-Version: 2025-11-25",
    ]

    async def perform(operation, **arguments):
        try:
            async with asyncio.timeout(60):
                result = await poster.call("tools/call", {"name": operation, "arguments": arguments})
        except OSError:
            return UNAVAILABLE
        return json.loads(result["content"][0]["text"])

    with closing(Poster(port, "/mcp", headers)) as poster:
        yield perform
