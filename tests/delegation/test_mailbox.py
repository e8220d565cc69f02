import asyncio

import pytest

from ..harness.bots import original_bot
from .stage import echo


async def test_offline_agent_is_refused_at_once_unless_the_ask_is_queued(stage, door):
    asker, name = await stage.caller(door), stage.name()
    refused = await asker.ask(name, "now")
    assert refused["status"] == "agent_offline" and "queue: true" in refused["detail"]
    queued = await asker.ask(name, "later", queue=True, wait_seconds=0)
    assert queued["status"] == "pending" and f"waits for {name}" in queued["detail"]

    bot = await stage.bot(echo, name)
    assert (await asker.wait(queued["request_id"]))["answer"].endswith("heard later")
    assert bot.messages == ["later"]


async def test_queued_asks_come_once_and_in_order_whichever_bridge_took_them(stage):
    askers, name = [await stage.caller(on=on) for on in (0, 1)], stage.name()
    asked = [await askers[n % 2].begin(name, str(n), queue=True) for n in range(40)]
    bot = await stage.bot(echo, name, instance="one")
    for n, request_id in enumerate(asked):
        assert (await askers[n % 2].wait(request_id))["ok"]
    assert bot.messages == [str(n) for n in range(40)]

    await stage.hang_up(bot)
    again = await stage.bot(echo, name, instance="one", on=0)
    assert (await askers[0].ask(name, "new"))["ok"]
    assert again.messages == ["new"]


async def test_ask_queued_for_one_instance_is_left_alone_by_the_others(stage):
    asker, other = await stage.caller(), await stage.bot(echo, instance="other")
    request_id = await asker.begin(f"{other.name}@wanted", "yours", queue=True)
    assert (await asker.ask(other.name, "anyone's"))["ok"]
    await stage.bot(echo, other.name, instance="wanted")
    assert (await asker.wait(request_id))["answer"] == f"{other.name}@wanted heard yours"
    assert other.messages == ["anyone's"]


async def test_bot_of_the_original_protocol_gets_its_mailbox_as_wakes(stage):
    asker, name = await stage.caller(), stage.name()
    asked = [await asker.begin(name, message, queue=True) for message in ("first", "second")]
    async with original_bot(stage.bridges[1], name) as bot:
        assert [(await bot.wake())["request_id"] for _ in asked] == asked


async def test_agent_with_only_mcp_finds_and_answers_its_queued_asks(stage):
    asker, assistant = await stage.caller(), await stage.caller("mcp", on=1)
    long = "Review this: " + "x" * 5000
    asked = [await asker.begin(assistant.name, message, queue=True) for message in ("Is CI green?", long)]
    waiting = asyncio.create_task(asker.wait(asked[0]))

    short, cut = await assistant.open_asks()
    assert (short["request_id"], short["from"], short["message"]) == (asked[0], asker.name, "Is CI green?")
    assert cut["truncated"]
    (whole,) = await assistant.perform("list_asks", {"request_id": cut["request_id"]})
    assert whole["message"] == long

    assert await assistant.reply(short["request_id"], "Yes.") == {"ok": True}
    assert (await waiting)["answer"] == "Yes."
    assert [ask["request_id"] for ask in await assistant.open_asks()] == asked[1:]


@pytest.mark.lengthy
async def test_mailbox_outlives_both_bridges_and_nats_and_a_new_ask_does_not_overtake_it(stage, nats_server):
    asker, name = await stage.caller(), stage.name()
    asked = [await asker.begin(name, str(n), queue=True) for n in range(300)]
    for process in (*stage.bridges, nats_server):
        process.kill()
    await asyncio.to_thread(nats_server.start)
    first, second = stage.bridges
    await asyncio.to_thread(second.start)

    given = []

    async def note(ask):
        given.append(ask.message)
        return "noted"

    async with second.connect(name) as bot, second.connect(stage.name(), capacity=0) as newcomer:
        bot.on_ask(note)
        assert (await newcomer.ask(name, "new", wait_seconds=20)).ok
        await asyncio.to_thread(first.start)
        for request_id in asked:
            assert (await asker.wait(request_id))["ok"]
    assert given == [*map(str, range(300)), "new"]
