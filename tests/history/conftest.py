import pytest

from bridge import connect

from ..harness.bridge import ADMIN_TOKEN
from ..harness.store import store_of


def as_admin(bridge):
    return connect(bridge.ws_url, token=ADMIN_TOKEN)


async def messages(client, **filters):
    return [exchange.message async for exchange in client.replay(**filters)]


async def paged(client, **args):
    """Return every page's exchanges, following the cursor by hand."""
    found, cursor = [], None
    while True:
        page = await client.history(cursor=cursor, **args)
        assert len(page.exchanges) <= args.get("limit", 100)
        found += page.exchanges
        cursor = page.cursor
        if not page.more:
            return found


@pytest.fixture
async def store(shared_bridge):
    """The shared bridge's history, emptied."""
    async with store_of(shared_bridge) as store:
        await store.bus.js.purge(store.bus.history.stream)
        yield store


@pytest.fixture
async def admin(shared_bridge):
    async with as_admin(shared_bridge) as client:
        yield client
