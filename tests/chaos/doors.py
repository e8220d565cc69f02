"""How the run's clients reach the bridges."""

import json
import ssl

import httpx2

from bridge import BridgeError

from ..harness.bridge import token

UNAVAILABLE = {"ok": False, "status": "unavailable", "error": "unavailable"}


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


def over_mcp(port, name):
    """The same by plain HTTP, since the SDK's client does not outlive a broken connection."""
    headers = {
        "Authorization": f"Bearer {token(name)}",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-11-25",
    }
    options = {"headers": headers, "timeout": 60, "trust_env": False, "verify": ssl.create_default_context()}

    async def perform(operation, **arguments):
        call = {"name": operation, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
        try:
            # A shared pool takes time in the square of the calls that wait, which are many in an outage.
            async with httpx2.AsyncClient(**options) as http:
                response = await http.post(f"http://127.0.0.1:{port}/mcp", json=body)
        except httpx2.TransportError:
            return UNAVAILABLE
        result = json.loads(response.raise_for_status().text.rpartition("data: ")[2])["result"]
        return json.loads(result["content"][0]["text"])

    return perform
