"""One way to call the bridge, through ACP, MCP or NATS, with no retries."""

from contextlib import asynccontextmanager
from typing import NamedTuple

from bridge import BridgeError, connect
from tests.harness.bridge import token

from ..rigs import McpCaller

DOORS = ("ACP", "MCP", "NATS")


class Place(NamedTuple):
    """Where a bridge listens, on loopback."""

    port: int
    tcp_port: int
    nats_port: int
    observer_url: str


def client_for(place, door, name, **options):
    if door == "NATS":
        return connect(f"nats://127.0.0.1:{place.nats_port}", token=token(name), name=name, **options)
    return connect(f"ws://127.0.0.1:{place.port}/bridge/connect", token=token(name), **options)


@asynccontextmanager
async def caller(place, door, name):
    """Yield a function that runs an operation. An error comes back as a result with that `status`."""
    if door == "MCP":
        poster = McpCaller(place, name)

        async def call(operation, **arguments):
            try:
                return await poster.tool(operation, **arguments)
            except OSError:
                return {"status": "disconnected"}
            except LookupError:  # an HTTP error, which has no JSON-RPC result
                return {"status": "http_error"}

        try:
            yield call
        finally:
            poster.close()
        return
    async with client_for(place, door, name, capacity=0) as client:

        async def call(operation, **arguments):
            try:
                return await client.call("$bridge", operation, arguments, timeout=60)
            except BridgeError as error:
                return {"status": error.code.lower()}

        yield call
