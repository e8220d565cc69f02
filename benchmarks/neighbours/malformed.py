"""Asks that are cheap to send and must be refused, from many connections of one agent at once."""

import asyncio
import itertools
from contextlib import asynccontextmanager, closing

from bridge.client.transports import Endpoint
from bridge.protocol.json_codec import decode, encode
from tests.harness.bridge import token
from tests.refusing.costs import call_of
from tests.refusing.worst import HOLE, SHAPES, filled

from ..poster import rpc
from ..rigs import McpCaller
from .doors import CHAT_PATH, GREEDY, login_for, poster_for

_CONNECTIONS = 50
_ASK = {"to": "bot", "message": HOLE}
# An ask on each door, with a hole for its text.
_ASKS = {
    "ACP": call_of("ask_agent", _ASK),
    "NATS": call_of("ask_agent", _ASK),
    "MCP": rpc("tools/call", {"name": "ask_agent", "arguments": _ASK}),
    "A2A": rpc(
        "SendMessage", {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": HOLE}]}}
    ),
    "API": _ASK,
    "OpenAI": {"model": "bot", "messages": [{"role": "user", "content": HOLE}]},
}
_PATHS = {"A2A": "/a2a/bot/", "API": "/api/ask_agent", "OpenAI": CHAT_PATH}


@asynccontextmanager
async def sender(place, door):
    """Yield a function that sends some bytes over a connection of its own, and returns the answer."""
    if door not in ("ACP", "NATS"):
        poster = McpCaller(place, GREEDY) if door == "MCP" else poster_for(place, GREEDY, _PATHS[door])
        with closing(poster):
            yield poster.post
        return
    link = await Endpoint(**login_for(place, door, GREEDY)).open()

    async def send(data):
        await link.send(data)
        while decode(answer := await link.receive())["type"] in ("ping", "pong"):
            pass
        return answer

    try:
        await send(encode({"type": "hello", "token": token(GREEDY), "capacity": 0}))
        yield send
    finally:
        await link.close()


def _status_of(answer):
    if b"rate_limit" in answer.lower():
        return "rate_limited"
    if b'"error"' in answer or b'"isError":true' in answer:
        return "refused"
    raise SystemExit(f"A malformed ask got {answer[:300]!r}")


async def flood(place, door, told, count, texts):
    """Send `count` asks, with each of `texts` in turn in place of the text."""
    requests = itertools.islice(itertools.cycle([filled(_ASKS[door], text) for text in texts]), count)

    async def keep_sending():
        async with sender(place, door) as send:
            for request in requests:
                told[_status_of(await send(request))] += 1

    async with sender(place, door) as send:  # so the refusals are for the text, and not for a token or a path
        if b"?eniF" not in (answer := await send(filled(_ASKS[door], b'"Fine?"'))):
            raise SystemExit(f"The same ask with a good text got {answer[:300]!r}")
    await asyncio.gather(*(keep_sending() for _ in range(_CONNECTIONS)))


async def broken(place, door, told):
    """A string that never ends, half an emoji, a control character, half a word, and wrong types."""
    await flood(place, door, told, 20_000, [b'"a', b'"\\ud83d"', b'"\x01"', b"tru", b"[0]", b'{"a":1}'])


async def shapes(place, door, told):
    """Just small enough to be parsed."""
    names = "zeros", "objects", "keys", "nested lists", "mixed", "long integers", "one nest"
    await flood(place, door, told, 500, [SHAPES[name](850_000) for name in names])


async def values(place, door, told):
    await flood(place, door, told, 200, [SHAPES["objects"](4_000_000)])
