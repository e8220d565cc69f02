"""How the run's clients reach the bridges."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager, closing, suppress

import httpx2

from bridge import BridgeError
from bridge.tasks import Tasks

from ..harness.bridge import token
from ..harness.ports import free_port

UNAVAILABLE = {"ok": False, "status": "unavailable", "error": "unavailable"}


@asynccontextmanager
async def balancer(ports):
    """Yield a port whose connections go to each bridge in turn, so a client comes back on either."""
    turns, own_port, tasks = itertools.count(), free_port(), Tasks()

    async def pipe(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        first = next(turns)
        for turn in range(first, first + len(ports)):
            with suppress(OSError):
                answers, requests = await asyncio.open_connection("127.0.0.1", ports[turn % len(ports)])
                await asyncio.gather(pipe(reader, requests), pipe(answers, writer))
                break
        writer.close()

    def accept(reader, writer):
        tasks.spawn(serve(reader, writer))

    server = await asyncio.start_server(accept, "127.0.0.1", own_port, backlog=1024)
    try:
        yield own_port
    finally:
        server.close()
        await tasks.close()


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


@asynccontextmanager
async def over_mcp(port, name):
    """The same by plain HTTP, since the SDK's client does not outlive a broken connection."""
    headers = {
        "Authorization": f"Bearer {token(name)}",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-11-25",
    }
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)

    async def perform(operation, **arguments):
        call = {"name": operation, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        try:
            response = await http.post(f"http://127.0.0.1:{port}/mcp", json=body)
        except httpx2.TransportError:
            return UNAVAILABLE
        result = json.loads(response.raise_for_status().text.rpartition("data: ")[2])["result"]
        return json.loads(result["content"][0]["text"])

    async with httpx2.AsyncClient(headers=headers, timeout=60, limits=limits, trust_env=False) as http:
        yield perform
