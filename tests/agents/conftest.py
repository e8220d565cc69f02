"""Two bridges on one NATS for a module, which may set `SETTINGS`. Each test makes agents of its own."""

import secrets

import pytest

from ..harness.bridge import BridgeProcess
from .team import Door


@pytest.fixture(scope="module")
def processes(request, tmp_path_factory, nats_server):
    settings, directory = getattr(request.module, "SETTINGS", {}), tmp_path_factory.mktemp("pair")
    one, other = (BridgeProcess(directory / name, nats_server.url, **settings) for name in "ab")
    with one, other:
        yield one, other
    assert "Traceback" not in one.log + other.log, one.log + other.log


@pytest.fixture
async def one(processes):
    async with Door(processes[0]) as door:
        yield door


@pytest.fixture
async def other(processes):
    async with Door(processes[1]) as door:
        yield door


@pytest.fixture
def name():
    return f"Büro {secrets.token_hex(4)}"
