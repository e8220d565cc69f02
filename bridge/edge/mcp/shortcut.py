"""Serves a well-formed `tools/call` of the 2025 revisions directly, and passes all else to the SDK.

The SDK's transport for those revisions costs several times as much as storing an ask. A differential test
holds this module to the SDK's answers.
"""

import asyncio
from collections.abc import Callable

from mcp import types
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...protocol.sizes import MAX_INPUT_BYTES, decode, encode
from ...relay.callers import Caller

# An answer within this time goes as plain JSON. After it, a stream with pings keeps proxies from giving up.
QUICK_SECONDS = 3
PING_SECONDS = 10

_VERSIONS = {None, *(version.encode() for version in HANDSHAKE_PROTOCOL_VERSIONS)}
_ENVELOPE = {"jsonrpc", "id", "method", "params"}
_PARAMS = {"name", "arguments", "_meta"}
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]

Running = asyncio.Task[tuple[str, bool]]
Start = Callable[[Scope, types.CallToolRequestParams], tuple[Caller, Running]]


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
            return request.id, types.CallToolRequestParams.model_validate(params)
    except (ValueError, AttributeError):
        pass
    return None


def _response(request_id: types.RequestId, running: Running) -> bytes:
    text, malformed = running.result()
    result = {"content": [{"type": "text", "text": text}], "isError": malformed}
    return encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def _one_line(json: bytes) -> bytes:
    """Escape the line breaks that JSON allows in a string: some clients split an event's text at them."""
    for char in "\x85\u2028\u2029":
        json = json.replace(char.encode(), b"\\u%04x" % ord(char))
    return json


def _body(data: bytes, *, more: bool) -> Message:
    return {"type": "http.response.body", "body": data, "more_body": more}


class Shortcut:
    """ASGI middleware that answers the usual tool calls itself, in front of the SDK."""

    def __init__(self, start: Start, sdk: ASGIApp) -> None:
        self._start = start
        self._sdk = sdk

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_plain(scope):
            return await self._pass_on(scope, receive, send)
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        call = _tool_call(b"".join(part.get("body", b"") for part in parts))
        if call is None:

            async def replay() -> Message:
                return parts.pop(0) if parts else await receive()

            return await self._pass_on(scope, replay, send)
        request_id, (caller, running) = call[0], self._start(scope, call[1])
        parts, call = [], None  # a waiting call should not hold its message
        try:
            await asyncio.wait([running], timeout=QUICK_SECONDS)
            if not running.done():
                return await self._stream(request_id, running, receive, send)
        finally:
            caller.leave()
        response = _response(request_id, running)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(response))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send(_body(response, more=False))

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def escaping(message: Message) -> None:
            streamed = message.get("more_body")
            await send(_body(_one_line(message["body"]), more=True) if streamed else message)

        await self._sdk(scope, receive, escaping)

    async def _stream(
        self, request_id: types.RequestId, running: Running, receive: Receive, send: Send
    ) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM})
        disconnect = asyncio.ensure_future(receive())
        try:
            while not running.done():
                if disconnect.done():
                    return
                await send(_body(b": ping\r\n\r\n", more=True))
                await asyncio.wait(
                    [running, disconnect], timeout=PING_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
        finally:
            disconnect.cancel()
        data = _one_line(_response(request_id, running))
        await send(_body(b"event: message\r\ndata: %s\r\n\r\n" % data, more=False))
