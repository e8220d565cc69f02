"""A bridge of each version, with its own nats-server and every plain door, for the tests of one module."""

import tempfile

import pytest

from ..harness.bridge import NAMES, agent
from ..harness.ports import free_port
from .versions import RELEASED, TODAY


def serving(version, directory):
    agents = [agent(name) for name in (*NAMES, "helpdesk-bot")]
    with tempfile.TemporaryDirectory() as sockets:  # pytest's own paths can be too long for a socket
        acp = {"tcp": f"127.0.0.1:{free_port()}", "unix": f"{sockets}/acp.sock"}
        with version.bridge(directory, agents=agents, acp=acp) as bridge:
            yield bridge
    assert "Traceback" not in bridge.log, bridge.log


@pytest.fixture(scope="module")
def todays_bridge(tmp_path_factory):
    yield from serving(TODAY, tmp_path_factory.mktemp("today"))


@pytest.fixture(scope="module")
def released_bridge(tmp_path_factory):
    yield from serving(RELEASED, tmp_path_factory.mktemp("released"))
