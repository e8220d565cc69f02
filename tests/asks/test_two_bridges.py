"""Bridges on one NATS are one bridge."""

import asyncio

import pytest

from tests.harness.asks import beating, cast, open_ask, race
from tests.harness.bots import mcp_tools, original_bot
from tests.harness.bridge import BridgeProcess, eventually

WINDOW = 3


@pytest.fixture(scope="module")
def bridges(tmp_path_factory, nats_server):
    settings = {"agents": cast(), "ask_timeout_ms": WINDOW * 1000}
    with (
        BridgeProcess(tmp_path_factory.mktemp("one"), nats_server.url, **settings) as one,
        BridgeProcess(tmp_path_factory.mktemp("two"), nats_server.url, **settings) as two,
    ):
        yield one, two
    assert "Traceback" not in one.log + two.log, one.log + two.log


async def seen_online(bridge, name):
    async with bridge.connect(name, capacity=0) as client:

        async def online():
            return any(agent.online for agent in await client.list_agents() if agent.name == name)

        await eventually(online)


@pytest.mark.parametrize("reply_at", [0, 1])
async def test_ask_enters_one_the_bot_is_on_the_other_and_reply_goes_to_either(
    bridges, asker, target, reply_at
):
    one, two = bridges
    async with (
        mcp_tools(one, asker) as asking,
        mcp_tools(two, asker) as elsewhere,
        mcp_tools(bridges[reply_at], target) as replying,
        original_bot(two, target) as bot,
    ):
        await seen_online(one, target)
        call = asyncio.create_task(asking.ask_agent(to=target, message="Hello?"))
        wake = await bot.wake()
        assert await replying.reply(request_id=wake["request_id"], answer="Hello.") == {"ok": True}
        assert (await call)["answer"] == "Hello."
        assert await elsewhere.wait_for_answer(request_id=wake["request_id"]) == await call
        await open_ask(elsewhere, bot, target, conversation_id=wake["conversation_id"])


async def test_one_key_sent_to_both_at_once_is_one_ask(bridges, asker, target):
    one, two = bridges
    async with (
        mcp_tools(one, asker) as first,
        mcp_tools(two, asker) as second,
        original_bot(two, target) as bot,
    ):
        await seen_online(one, target)
        for key in "abcdefghij":
            ask = {"to": target, "message": key, "idempotency_key": key, "wait_seconds": 0}
            outcomes = await asyncio.gather(first.ask_agent(**ask), second.ask_agent(**ask))
            assert {outcome["request_id"] for outcome in outcomes} == {(await bot.wake())["request_id"]}
        await open_ask(first, bot, target, "the very next wake")


@pytest.mark.lengthy
async def test_bot_moves_to_the_other_bridge_and_its_old_socket_closes_late(bridges, asker, target):
    one, two = bridges
    async with mcp_tools(one, asker) as tools, original_bot(one, target) as old:
        request_id = (await open_ask(tools, old, target))["request_id"]
        async with original_bot(two, target) as new, beating(new, [request_id]):
            await old.socket.close()
            outcome = await tools.wait_for_answer(request_id=request_id, wait_seconds=WINDOW + 1)
            assert outcome["status"] == "pending"
            await open_ask(tools, new, target, "the very next wake")


@pytest.mark.lengthy
async def test_reply_racing_timeout_and_cancel_gives_everyone_one_outcome(bridges, asker, target):
    one, two = bridges
    async with (
        one.connect(asker, capacity=0) as here,
        two.connect(asker, capacity=0) as there,
        two.connect(target, capacity=0) as replying,
        original_bot(two, target),
    ):
        await seen_online(one, target)
        endings = await race(here, replying, [here, there], target, WINDOW, 60)
    assert endings.keys() == {"ok", "cancelled", "timeout"}


@pytest.mark.lengthy
async def test_ask_ends_though_the_bridge_that_accepted_it_was_killed(
    bridges, nats_server, tmp_path, asker, target
):
    one, _ = bridges
    async with original_bot(one, target) as bot:
        with BridgeProcess(tmp_path, nats_server.url, agents=cast(), ask_timeout_ms=WINDOW * 1000) as doomed:
            async with mcp_tools(doomed, asker) as tools:
                request_id = (await open_ask(tools, bot, target))["request_id"]
            doomed.kill()
        async with mcp_tools(one, asker) as tools:
            assert (await tools.wait_for_answer(request_id=request_id, wait_seconds=20))[
                "status"
            ] == "timeout"
