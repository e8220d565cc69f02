"""Serves a well-formed `tools/call` of the 2025 revisions directly, and passes all else to the SDK.

The SDK's transport for those revisions costs several times as much as storing an ask. A differential test
holds this module to the SDK's answers.
"""

import asyncio
from functools import lru_cache
from typing import NamedTuple

from mcp import types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...protocol.operations import TOOLS
from ...protocol.sizes import MAX_INPUT_BYTES, decode, encode
from ...relay.accounts.account import LARGE_BYTES
from ..http.disconnect import leaving_on_disconnect
from ..http.metering import CALL
from . import events
from .calls import ToolCall, ToolCalls

AGENT = "hermes_bridge.agent"  # the key of the caller's name in the ASGI scope
# An answer within this time goes as plain JSON. After it, a stream with pings keeps proxies from giving up.
QUICK_SECONDS = 3
PING_SECONDS = 10

_VERSIONS = {None, *(version.encode() for version in HANDSHAKE_PROTOCOL_VERSIONS)}
_ENVELOPE = {"jsonrpc", "id", "method", "params"}
_PARAMS = {"name", "arguments", "_meta"}


class _Started(NamedTuple):
    """A running call, and all that must be kept of its request in order to answer it."""

    id: types.RequestId
    progress_token: types.ProgressToken | None
    call: ToolCall


def _is_plain(scope: Scope) -> bool:
    headers = dict(reversed(scope["headers"]))  # of a repeated header, the SDK reads the first
    accepted = {kind.strip() for kind in headers.get(b"accept", b"").split(b",")}
    length = headers.get(b"content-length", b"")
    return bool(
        scope["method"] == "POST"
        and headers.get(b"content-type") == b"application/json"
        and accepted == {b"application/json", b"text/event-stream"}
        and headers.get(b"mcp-protocol-version") in _VERSIONS
        and length.isdigit()
        and int(length) <= MAX_INPUT_BYTES
    )


def _tool_call(body: bytes) -> tuple[types.RequestId, types.CallToolRequestParams] | None:
    try:
        fields = decode(body)
        request = types.JSONRPCRequest.model_validate(fields)
        params = request.params or {}
        meta = params.get("_meta", {})
        familiar = fields.keys() == _ENVELOPE and params.keys() <= _PARAMS
        if request.method == "tools/call" and familiar and meta.keys() <= {"progressToken"}:
            call = types.CallToolRequestParams.model_validate(params)
            return (request.id, call) if call.name in TOOLS else None
    except (ValueError, AttributeError):
        pass
    return None


def _block(text: bytes) -> bytes:
    return events.one_line(encode({"type": "text", "text": text.decode()}))


_large_block = lru_cache(maxsize=4)(_block)  # all who waited for one answer get the same text


def _response(started: _Started) -> bytes:
    """Return JSON that is fit for an event too."""
    texts, is_error = started.call.task.result()
    blocks = b",".join((_large_block if len(text) >= LARGE_BYTES else _block)(text) for text in texts)
    parts = events.one_line(encode(started.id)), blocks, encode(is_error)
    return b'{"jsonrpc":"2.0","id":%s,"result":{"content":[%s],"isError":%s}}' % parts


class Shortcut:
    """ASGI middleware that answers the usual tool calls itself, in front of the SDK."""

    def __init__(self, calls: ToolCalls, sdk: ASGIApp) -> None:
        self._calls = calls
        self._sdk = sdk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_plain(scope):
            return await self._sdk(scope, receive, send)
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())

        async def replay() -> Message:
            return parts.pop(0) if parts else await receive()

        started = self._start(scope, b"".join(part.get("body", b"") for part in parts))
        if started is None:
            return await self._sdk(scope, replay, send)
        parts.clear()  # a waiting call should not hold its message
        with leaving_on_disconnect(started.call.caller, receive):
            await asyncio.wait([started.call.task], timeout=QUICK_SECONDS)
            if not started.call.task.done():
                return await self._stream(started, send)
        response = _response(started)
        length = b"%d" % len(response)
        await send(events.start([(b"content-type", b"application/json"), (b"content-length", length)]))
        await send(events.body(response, more=False))

    def _start(self, scope: Scope, body: bytes) -> _Started | None:
        if not (found := _tool_call(body)):
            return None
        call_id, params = found
        token = params.meta.get("progress_token") if params.meta else None
        call = self._calls.start(scope[AGENT], call_id, params.name, params.arguments, scope[CALL])
        return _Started(call_id, token, call)

    async def _stream(self, started: _Started, send: Send) -> None:
        await send(events.start(events.STREAM_HEADERS))
        if started.progress_token is not None:
            async for seconds, message in self._calls.progress(started.call, first_in=0):
                params = {"progressToken": started.progress_token, "progress": seconds, "message": message}
                notification = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
                await send(events.body(events.event(events.one_line(encode(notification))), more=True))
        while not started.call.task.done():
            await send(events.body(events.PING, more=True))
            await asyncio.wait([started.call.task], timeout=PING_SECONDS)
        await send(events.body(events.event(_response(started)), more=False))
