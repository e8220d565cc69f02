"""Reading the JSON body of a request."""

import asyncio
import codecs

from starlette.requests import ClientDisconnect, Request

from ...protocol.errors import BridgeError
from ...protocol.sizes import MAX_INPUT_BYTES, readable

_BODY_SECONDS = 60
_TOO_LARGE = f"The body is over {readable(MAX_INPUT_BYTES)}. Send it as a file, with POST /files."


async def read_body(request: Request) -> bytes:
    """Return the body, less any byte order mark and outer white space. Raises BridgeError."""
    if int(request.headers.get("content-length", 0)) > MAX_INPUT_BYTES:
        raise BridgeError("TOO_LARGE", _TOO_LARGE)
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_INPUT_BYTES:
                    raise BridgeError("TOO_LARGE", _TOO_LARGE)
    except (ClientDisconnect, TimeoutError):
        raise BridgeError("TIMEOUT", "The rest of the body did not come.") from None
    return bytes(body).removeprefix(codecs.BOM_UTF8).strip()
