"""Taking a large call's arguments round the SDK, which holds a request's body until it is answered."""

from contextlib import suppress
from typing import Any

from starlette.types import Message, Receive, Scope

from ...protocol.sizes import MAX_INPUT_BYTES, decode, encode
from ...relay.accounts.account import LARGE_BYTES
from ..http.metering import CALL

_ARGUMENTS = "hermes_bridge.arguments"


def without_arguments(scope: Scope, receive: Receive) -> Receive:
    """Return a `receive` that gives the whole body at once, less the arguments if it is large."""
    set_aside = scope[_ARGUMENTS] = []  # a list, as the SDK may copy the scope

    async def receive_whole() -> Message:
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > MAX_INPUT_BYTES:  # for the SDK to refuse
                return {**message, "body": bytes(body)}
            if not message.get("more_body"):
                rest = _split(bytes(body), set_aside)
                scope[CALL].keeps_body = len(rest) >= LARGE_BYTES
                return {**message, "body": rest}
        return message

    return receive_whole


def _split(body: bytes, set_aside: list[dict[str, Any]]) -> bytes:
    with suppress(ValueError, LookupError, TypeError):
        if len(body) >= LARGE_BYTES and (request := decode(body))["method"] == "tools/call":
            params = request["params"]
            if isinstance(params["arguments"], dict):
                set_aside.append(params["arguments"])
                return encode(request | {"params": params | {"arguments": {}}})
    return body


def take_arguments(scope: Scope, given: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the call's arguments: those that were set aside, or else the ones that the SDK has `given`."""
    set_aside: list[dict[str, Any]] = scope[_ARGUMENTS]
    return set_aside.pop() if set_aside else given
