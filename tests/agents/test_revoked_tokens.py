"""An HTTP request that is under way as its token is revoked."""

import asyncio
import json
from contextlib import closing
from urllib.parse import quote, urlsplit

import pytest

from ..harness.bridge import eventually, token

ASK = {"to": "bob", "message": "?", "queue": True, "wait_seconds": 0}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "?"}]}
REQUESTS = {
    "/api/ask_agent": ASK,
    "/mcp": {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "ask_agent", "arguments": ASK},
    },
    "/a2a/bob/message:send": {"message": MESSAGE, "configuration": {"returnImmediately": True}},
    "/files": "Any bytes.",
}


async def rotate(door, name):
    return (await door.admin("rotate_token", name=name))["token"]


async def replace(door, name):
    await door.admin("remove_agent", name=name)
    return await door.add(name)


@pytest.mark.parametrize("revoke", [rotate, replace])
@pytest.mark.parametrize("path", REQUESTS)
async def test_request_whose_body_comes_afterwards_is_refused(one, name, path, revoke):
    secret, body = await one.add(name), json.dumps(REQUESTS[path])
    head = (
        f"POST {quote(path, safe='/:')} HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer {secret}\r\n"
        "Content-Type: application/json\r\nAccept: application/json\r\nA2A-Version: 1.0\r\n"
        f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\nConnection: close\r\n\r\n"
    )
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(one.bridge.url).port)
    with closing(writer):
        async with asyncio.timeout(60):
            writer.write(head.encode())
            assert b"100 Continue" in await reader.readuntil(b"\r\n\r\n")  # so its token has been accepted
            later = await revoke(one, name)
            writer.write(body.encode())
            response = await reader.read()
    assert b"The token was revoked." in response
    assert path == "/mcp" or response.startswith(b"HTTP/1.1 401")
    assert await one.call(later, "list_asks") == []


@pytest.mark.parametrize("revoke", [rotate, replace])
async def test_wait_that_began_before_is_not_given_an_ask_that_comes_afterwards(one, other, name, revoke):
    secret = await one.add(name)
    polling = asyncio.create_task(other.call(secret, "list_asks", wait_seconds=20))

    async def has_called():
        return (await other.listed())[name]["last_seen"]

    await eventually(has_called)
    later = await revoke(one, name)
    request_id = await one.queue(token("alice"), name)
    assert await polling == []
    assert [ask["request_id"] for ask in await other.call(later, "list_asks")] == [request_id]
