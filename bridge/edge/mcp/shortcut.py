"""Serves a well-formed `tools/call` of the 2025 revisions directly, and passes all else to the SDK.

The SDK's transport for those revisions costs several times as much as storing an ask. A differential test
holds this module to the SDK's answers.
"""

import asyncio
import operator
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, Literal

from mcp import types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from msgspec import UNSET, Struct, UnsetType, convert, field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...protocol.operations import TOOLS
from ...protocol.sizes import MAX_INPUT_BYTES, decode, encode
from ...relay.accounts.account import LARGE_BYTES
from ...timers import Timers
from ..http.disconnect import WATCH_AFTER_SECONDS, leaving_on_disconnect
from ..http.headers import headers_of
from ..http.metering import CALL
from . import events
from .calls import ToolCall, ToolCalls

CALLER = "hermes_bridge.caller"  # the key of the request's Caller in the ASGI scope
# An answer within this time goes as plain JSON. After it, a stream with pings keeps proxies from giving up.
QUICK_SECONDS = 3
PING_SECONDS = 10

_VERSIONS = {None, *(version.encode() for version in HANDSHAKE_PROTOCOL_VERSIONS)}


class _Request(Struct, frozen=True):
    """All that must be kept of a request in order to answer it."""

    id: types.RequestId
    progress_token: types.ProgressToken | None
    call: ToolCall


class _Meta(Struct, forbid_unknown_fields=True, rename="camel"):
    progress_token: int | str | UnsetType = UNSET


class _Params(Struct, forbid_unknown_fields=True):
    name: str
    arguments: Any = None
    meta: _Meta = field(name="_meta", default_factory=_Meta)


class _Body(Struct, forbid_unknown_fields=True):
    """A `tools/call` with nothing in it that only the SDK would understand."""

    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: _Params


@lru_cache(maxsize=16)
def _takes_both(accept: bytes) -> bool:
    return {kind.strip() for kind in accept.split(b",")} == {b"application/json", b"text/event-stream"}


def _is_plain(scope: Scope) -> bool:
    headers = headers_of(scope)
    length = headers.get(b"content-length", b"")
    return bool(
        scope["method"] == "POST"
        and headers.get(b"content-type") == b"application/json"
        and _takes_both(headers.get(b"accept", b""))
        and headers.get(b"mcp-protocol-version") in _VERSIONS
        and length.isdigit()
        and int(length) <= MAX_INPUT_BYTES
    )


def _tool_call(data: bytes) -> _Body | None:
    try:
        body = convert(decode(data), _Body)
    except ValueError:
        return None
    return body if body.params.name in TOOLS and isinstance(body.params.arguments, dict | None) else None


def _block(text: bytes) -> bytes:
    return events.one_line(encode({"type": "text", "text": text.decode()}))


_large_block = lru_cache(maxsize=4)(_block)  # all who waited for one answer get the same text


def _response(request: _Request) -> bytes:
    """Return JSON that is fit for an event too."""
    texts, is_error = request.call.result.result()
    blocks = b",".join([(_large_block if len(text) >= LARGE_BYTES else _block)(text) for text in texts])
    parts = events.one_line(encode(request.id)), blocks, b"true" if is_error else b"false"
    return b'{"jsonrpc":"2.0","id":%s,"result":{"content":[%s],"isError":%s}}' % parts


async def _answer(request: _Request, send: Send) -> None:
    response = _response(request)
    length = b"%d" % len(response)
    await send(events.start([(b"content-type", b"application/json"), (b"content-length", length)]))
    await send(events.body(response, more=False))


class Shortcut:
    """ASGI middleware that answers the usual tool calls itself, in front of the SDK."""

    def __init__(self, calls: ToolCalls, sdk: ASGIApp) -> None:
        self._calls = calls
        self._sdk = sdk
        self._slow = Timers[Callable[[], None]](operator.call)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_plain(scope):
            return await self._sdk(scope, receive, send)
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())

        async def replay() -> Message:
            return parts.pop(0) if parts else await receive()

        body = _tool_call(b"".join([part.get("body", b"") for part in parts]))
        if body is None:
            return await self._sdk(scope, replay, send)
        params = body.params
        call, work = self._calls.prepare(scope[CALLER], body.id, params.name, params.arguments, scope[CALL])
        token = params.meta.progress_token
        request = _Request(body.id, None if token is UNSET else token, call)
        parts.clear()  # a waiting call should not hold its message
        del body, params
        await self._serve(request, work, receive, send)

    async def _serve(self, request: _Request, work: Awaitable[None], receive: Receive, send: Send) -> None:
        """Most calls are over within `WATCH_AFTER_SECONDS`. Only the others get a task that answers them."""
        answering: list[asyncio.Task[None]] = []

        def on_slow() -> None:
            answering.append(asyncio.create_task(self._answer_when_done(request, receive, send)))

        timed = self._slow.start(on_slow, asyncio.get_running_loop().time() + WATCH_AFTER_SECONDS)
        try:
            await work
        except asyncio.CancelledError:
            for task in answering:
                task.cancel()
            raise
        finally:
            del timed[on_slow]
        await (answering[0] if answering else _answer(request, send))

    async def _answer_when_done(self, request: _Request, receive: Receive, send: Send) -> None:
        with leaving_on_disconnect(request.call.caller, receive, after=0):
            await asyncio.wait([request.call.result], timeout=QUICK_SECONDS - WATCH_AFTER_SECONDS)
            if not request.call.result.done():
                return await self._stream(request, send)
        await _answer(request, send)

    async def _stream(self, request: _Request, send: Send) -> None:
        await send(events.start(events.STREAM_HEADERS))
        if request.progress_token is not None:
            async for seconds, message in self._calls.progress(request.call, first_in=0):
                params = {"progressToken": request.progress_token, "progress": seconds, "message": message}
                notification = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
                await send(events.body(events.event(events.one_line(encode(notification))), more=True))
        while not request.call.result.done():
            await send(events.body(events.PING, more=True))
            await asyncio.wait([request.call.result], timeout=PING_SECONDS)
        await send(events.body(events.event(_response(request)), more=False))
