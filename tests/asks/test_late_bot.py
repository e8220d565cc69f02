"""In a file of its own, so that other tests run while it waits."""

import asyncio

import pytest

from tests.harness.asks import open_ask
from tests.harness.bots import mcp_tools, original_bot

LONGEST_BACKOFF = 60


@pytest.mark.slow
async def test_bot_that_returns_after_the_original_plugins_longest_backoff_is_in_time(start_bridge):
    bridge = start_bridge(ask_timeout_ms=4000, reconnect_grace_ms=500)
    async with original_bot(bridge, "bob") as bot:
        async with mcp_tools(bridge, "alice") as asking:
            ask = {"request_id": (await open_ask(asking, bot, "bob"))["request_id"]}
        bridge.kill()
    await bridge.restart()
    await asyncio.sleep(LONGEST_BACKOFF + 1)
    async with mcp_tools(bridge, "alice") as asking, mcp_tools(bridge, "bob") as replying:
        assert not any(agent["online"] for agent in await asking.list_agents())
        async with original_bot(bridge, "bob"):
            assert await replying.reply(**ask, answer="Hello.") == {"ok": True}
        assert (await asking.wait_for_answer(**ask))["answer"] == "Hello."
