import pytest

from tests.asks.conftest import asker, target, third
from tests.harness.asks import cast
from tests.harness.bridge import BridgeProcess

__all__ = ["asker", "target", "third"]

MAX_FILE_BYTES = 40 << 20


@pytest.fixture(scope="package")
def bridge(tmp_path_factory):
    """The grace is long enough for a runner to start again on a busy machine."""
    settings = {"reconnect_grace_ms": 120_000, "limits": {"max_file_bytes": MAX_FILE_BYTES}}
    with BridgeProcess(tmp_path_factory.mktemp("bridge"), agents=cast(), **settings) as bridge:
        yield bridge
    assert "Traceback" not in bridge.log, bridge.log


@pytest.fixture
async def client(bridge, asker):
    async with bridge.connect(asker, capacity=0) as client:
        yield client
