"""Clients that are not ours: the official MCP client, and a bot of the original protocol."""

import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from websockets.asyncio.client import connect

from .bridge import PLAIN_HTTP, token


class Tools:
    """`await tools.ask_agent(to=..., message=...)` gives the tool's JSON; `client` is the SDK's own."""

    def __init__(self, client):
        self.client = client

    def __getattr__(self, name):
        async def call(**arguments):
            result = await self.client.call_tool(name, arguments)
            assert not result.is_error, result.content[0].text
            return json.loads(result.content[0].text)

        return call


@asynccontextmanager
async def mcp_tools(bridge, name, **options):
    """Enter and leave this in one task: the SDK holds a task group."""
    headers = {"Authorization": f"Bearer {token(name)}"}
    limits = httpx2.Limits(max_connections=None)
    async with httpx2.AsyncClient(headers=headers, timeout=120, limits=limits, **PLAIN_HTTP) as http:
        transport = streamable_http_client(f"{bridge.url}/mcp", http_client=http)
        async with Client(transport, **options) as client:
            yield Tools(client)


class OriginalBot:
    def __init__(self, socket):
        self.socket = socket

    async def wake(self, seconds=20):
        return json.loads(await asyncio.wait_for(self.socket.recv(), seconds))

    async def heartbeat(self, request_id):
        await self.socket.send(json.dumps({"type": "heartbeat", "request_id": request_id}))


@asynccontextmanager
async def original_bot(bridge, name):
    headers = {"Authorization": f"Bearer {token(name)}"}
    async with connect(bridge.ws_url, additional_headers=headers, max_size=2**20, proxy=None) as socket:
        yield OriginalBot(socket)
