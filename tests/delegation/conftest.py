"""A module's tests share two bridges, set up by its `SETTINGS`. Each test has agents of its own."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from ..harness.bridge import BridgeProcess, agent
from .stage import Stage

NAMES = [f"agent-{number:03}" for number in range(150)]


@pytest.fixture(scope="module")
def bridges(request, tmp_path_factory, nats_server):
    settings = {"agents": list(map(agent, NAMES)), "nats": {"prefix": f"t{secrets.token_hex(4)}"}}
    settings |= getattr(request.module, "SETTINGS", {})
    pair = [BridgeProcess(tmp_path_factory.mktemp("bridge"), nats_server.url, **settings) for _ in range(2)]
    try:
        with ThreadPoolExecutor() as threads:
            list(threads.map(BridgeProcess.start, pair))
        yield pair
    finally:
        for bridge in pair:
            bridge.stop()
    for bridge in pair:
        assert "Traceback" not in bridge.log, bridge.log


@pytest.fixture(scope="module")
def unused_names():
    return iter(NAMES)


@pytest.fixture
async def stage(bridges, unused_names):
    async with AsyncExitStack() as stack:
        yield Stage(bridges, unused_names, stack)


@pytest.fixture(params=["acp", "mcp"])
def door(request):
    return request.param
