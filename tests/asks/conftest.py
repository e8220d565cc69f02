import pytest

from tests.harness.asks import CAST, cast
from tests.harness.bridge import BridgeProcess, agent

_unused = iter(CAST)


@pytest.fixture(scope="package")
def bridge(tmp_path_factory):
    """Default settings and its own nats-server. Tests keep apart by using agents of their own."""
    special = [
        agent("Équipe RH", description="Répond aux questions"),
        agent("ops.eu"),
        agent("no"),
        agent("a > b"),
        agent("hasty", max_wait_ms=300),
    ]
    with BridgeProcess(tmp_path_factory.mktemp("bridge"), agents=cast(*special)) as bridge:
        yield bridge
    assert "Traceback" not in bridge.log, bridge.log


@pytest.fixture
def asker():
    return next(_unused)


@pytest.fixture
def target():
    return next(_unused)


@pytest.fixture
def third():
    return next(_unused)


@pytest.fixture(params=["legacy", "2026-07-28"])
def mode(request):
    """The MCP revisions with a handshake, and the one without."""
    return request.param
