"""A wait is not the ask: it can end, be dropped and be repeated."""

import asyncio

from tests.harness.asks import open_ask
from tests.harness.bots import mcp_tools, original_bot


async def test_ended_wait_is_pending_and_the_answer_can_be_collected_twice(bridge, asker, target, mode):
    async with (
        mcp_tools(bridge, asker, mode=mode) as asking,
        mcp_tools(bridge, target) as replying,
        original_bot(bridge, target),
    ):
        began = asyncio.get_running_loop().time()
        outcome = await asking.ask_agent(to=target, message="Hello?", wait_seconds=0.4)
        assert asyncio.get_running_loop().time() - began > 0.39
        assert (outcome["ok"], outcome["status"], "error" in outcome) == (False, "pending", False)
        assert "wait_for_answer" in outcome["detail"] and outcome["request_id"] in outcome["detail"]
        ask = {"request_id": outcome["request_id"]}
        waits = [asyncio.create_task(asking.wait_for_answer(**ask)) for _ in range(2)]
        await replying.reply(**ask, answer="Hello.")
        outcomes = [*await asyncio.gather(*waits), await asking.wait_for_answer(**ask, wait_seconds=0)]
        assert [outcome["answer"] for outcome in outcomes] == ["Hello."] * 3


async def test_an_agents_max_wait_is_the_default_wait_and_its_cap(bridge, target):
    async with mcp_tools(bridge, "hasty") as tools, original_bot(bridge, target), asyncio.timeout(20):
        outcome = await tools.ask_agent(to=target, message="Hello?")
        again = await tools.wait_for_answer(request_id=outcome["request_id"], wait_seconds=1e9)
    assert outcome["status"] == again["status"] == "pending"


async def test_max_wait_caps_every_agent(start_bridge):
    bridge = start_bridge(max_wait_ms=200)
    async with mcp_tools(bridge, "alice") as tools, original_bot(bridge, "bob"), asyncio.timeout(20):
        assert (await tools.ask_agent(to="bob", message="Hello?", wait_seconds=100))["status"] == "pending"


async def test_caller_that_goes_away_does_not_end_the_ask(bridge, asker, target, mode):
    async with mcp_tools(bridge, target) as replying, original_bot(bridge, target) as bot:
        async with mcp_tools(bridge, asker, mode=mode) as asking:
            call = asyncio.create_task(asking.ask_agent(to=target, message="Hello?"))
            ask = {"request_id": (await bot.wake())["request_id"]}
            call.cancel()
            await asyncio.wait([call])
        async with mcp_tools(bridge, asker, mode=mode) as asking:
            assert (await asking.wait_for_answer(**ask, wait_seconds=0.3))["status"] == "pending"
            assert await replying.reply(**ask, answer="Hello.") == {"ok": True}
            assert (await asking.wait_for_answer(**ask))["answer"] == "Hello."


async def test_error_reply_ends_the_ask_as_failed_in_the_targets_words(bridge, asker, target):
    async with (
        mcp_tools(bridge, asker) as asking,
        mcp_tools(bridge, target) as replying,
        original_bot(bridge, target) as bot,
    ):
        ask = {"request_id": (await open_ask(asking, bot, target))["request_id"]}
        assert await replying.reply(**ask, error="The disk is full.") == {"ok": True}
        outcome = await asking.wait_for_answer(**ask)
    expected = {"ok": False, "status": "failed", "error": "failed", "reason": "The disk is full."}
    assert outcome.items() >= expected.items()


async def test_first_of_cancel_and_reply_stands(bridge, asker, target):
    async with (
        mcp_tools(bridge, asker) as asking,
        mcp_tools(bridge, target) as replying,
        original_bot(bridge, target) as bot,
    ):
        ask = {"request_id": (await open_ask(asking, bot, target))["request_id"]}
        cancelled = await asking.cancel_ask(**ask)
        assert cancelled["status"] == cancelled["error"] == "cancelled"
        receipt = await replying.reply(**ask, answer="late")
        assert receipt.items() >= {"ok": False, "error": "unknown_request", "status": "cancelled"}.items()
        assert await asking.wait_for_answer(**ask) == await asking.cancel_ask(**ask) == cancelled

        ask = {"request_id": (await open_ask(asking, bot, target))["request_id"]}
        await replying.reply(**ask, answer="in time")
        assert (await asking.cancel_ask(**ask))["answer"] == "in time"
