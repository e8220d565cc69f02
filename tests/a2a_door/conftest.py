import pytest

from .peers import Rpc, bot, http


@pytest.fixture
async def bob(shared_bridge):
    async with bot(shared_bridge) as running:
        yield running


@pytest.fixture
async def web(shared_bridge):
    async with http(shared_bridge) as client:
        yield client


@pytest.fixture
def rpc(web):
    """Alice's calls to bob."""
    return Rpc(web)
