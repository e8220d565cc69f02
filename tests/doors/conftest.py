import pytest

from ..harness.asks import CAST, cast
from ..harness.bridge import BridgeProcess, agent

_unused = iter(CAST)


@pytest.fixture(scope="package")
def bridge(tmp_path_factory):
    """Default settings and its own nats-server. Tests keep apart by using agents of their own."""
    with BridgeProcess(tmp_path_factory.mktemp("bridge"), agents=cast(agent("alice"))) as bridge:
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
