"""Run as `old_client.py URL TOKEN MESSAGES`, with mcp 1.26: asks bob each message and prints the outcomes."""

import asyncio
import json
import sys

import httpx
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client


async def main(url, token, messages):
    async with (
        httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False) as http,
        streamable_http_client(url, http_client=http) as (read, write, _),
        ClientSession(read, write) as session,
    ):
        await session.initialize()
        tools = [tool.name for tool in (await session.list_tools()).tools]
        results = [
            await session.call_tool("ask_agent", {"to": "bob", "message": m}) for m in json.loads(messages)
        ]
    print(
        json.dumps({"tools": tools, "outcomes": [json.loads(result.content[0].text) for result in results]})
    )


asyncio.run(main(*sys.argv[1:]))
