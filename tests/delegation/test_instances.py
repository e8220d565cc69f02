import asyncio
from collections import Counter

import pytest

from ..harness.bridge import eventually
from .stage import echo

SETTINGS = {"ask_timeout_ms": 3000}


async def two_instances(stage, handler=None, **options):
    one = await stage.bot(handler, instance="one", on=0, **options)
    return one, await stage.bot(handler, one.name, instance="two", on=1, **options)


async def test_bare_name_goes_to_the_least_busy_instance(stage, door):
    asker, (one, two) = await stage.caller(door), await two_instances(stage)
    for _ in range(3):
        await asker.begin(f"{one.name}@one", "load")
        await one.job()
    for _ in range(3):
        await asker.begin(one.name, "shared")
        await two.job()
    assert (one.messages, two.messages) == (["load"] * 3, ["shared"] * 3)


async def test_instances_share_a_burst_from_both_bridges_within_their_capacity(stage):
    running, most = Counter(), Counter()

    async def work(client, ask):
        running[client] += 1
        most[client] = max(most[client], running[client])
        await eventually(lambda: sum(most.values()) >= 4)
        await asyncio.sleep(0.01)
        running[client] -= 1
        return ask.message

    askers, bots = [await stage.caller(on=on) for on in (0, 1)], await two_instances(stage, work, capacity=2)
    messages = [f"{n:02}" for n in range(40)]
    outcomes = await asyncio.gather(*(askers[int(m) % 2].ask(bots[0].name, m) for m in messages))
    assert [outcome.get("answer") for outcome in outcomes] == messages
    assert sorted(bots[0].messages + bots[1].messages) == messages
    assert list(most.values()) == [2, 2]


@pytest.mark.lengthy
async def test_ask_beyond_capacity_waits_for_a_slot_for_longer_than_the_timeout(stage):
    asker, bot = await stage.caller(), await stage.bot(capacity=1)
    await asker.begin(bot.name, "first")
    first = await bot.job()
    waiting = await asker.ask(bot.name, "second", wait_seconds=4)
    assert waiting["status"] == "pending" and bot.messages == ["first"]
    first.finish()
    (await bot.job()).finish("in the end")
    assert (await asker.wait(waiting["request_id"]))["answer"] == "in the end"


async def test_waiting_ask_goes_to_an_instance_that_joins(stage):
    asker, busy = await stage.caller(), await stage.bot(capacity=1)
    await asker.begin(busy.name, "first")
    await busy.job()
    request_id = await asker.begin(busy.name, "second")
    await stage.bot(echo, busy.name, instance="new", on=0)
    assert (await asker.wait(request_id))["answer"] == f"{busy.name}@new heard second"


async def test_conversation_stays_on_its_instance_even_when_that_is_full(stage, door):
    here = await stage.caller(door)
    there = await stage.caller(door, here.name, on=1)
    one, two = await two_instances(stage, capacity=1)
    opening = await here.ask(f"{one.name}@two", "opening", wait_seconds=0)
    for turn, asker in enumerate([there, here, there]):
        held = await two.job()
        await asker.begin(one.name, f"turn {turn}", conversation_id=opening["conversation_id"])
        await asyncio.sleep(0 if turn else 1.6)  # longer than an ask is kept for the instance first chosen
        held.finish()
    await two.job()
    assert (one.messages, two.messages) == ([], ["opening", "turn 0", "turn 1", "turn 2"])


async def test_conversation_moves_when_its_instance_is_offline_and_then_stays_there(stage):
    asker, (one, two) = await stage.caller(), await two_instances(stage, echo)
    conversation = {"conversation_id": (await asker.ask(f"{one.name}@one", "opening"))["conversation_id"]}
    await stage.hang_up(one)
    assert (await asker.ask(one.name, "moved", **conversation))["ok"]
    await stage.bot(echo, one.name, instance="one")
    for _ in range(2):
        assert (await asker.ask(one.name, "stayed", **conversation))["ok"]
    assert two.messages == ["moved", "stayed", "stayed"]


async def test_delivered_ask_waits_for_its_own_instance_and_never_moves_to_another(stage):
    asker, first = await stage.caller(), await stage.bot(instance="one")
    request_id = await asker.begin(first.name, "begun")
    await first.job()
    other = await stage.bot(echo, first.name, instance="two")
    await stage.hang_up(first)
    assert (await asker.wait(request_id, 2))["status"] == "pending"
    back = await stage.bot(echo, first.name, instance="one", on=0)
    assert (await asker.wait(request_id))["ok"]
    assert other.given == [] and [ask.attempt for ask in back.given] == [2]


async def test_message_that_crashes_its_bot_each_time_fails_after_three_deliveries(stage, door):
    asker, name = await stage.caller(door), stage.name()
    request_id = await asker.begin(name, "poison", queue=True)
    for attempt in (1, 2, 3):
        bot = await stage.bot(name=name, instance="only", on=attempt % 2)
        assert (await bot.job()).ask.attempt == attempt
        await bot.client.close()
    bot = await stage.bot(echo, name, instance="only")
    outcome = await asker.wait(request_id)
    assert outcome["status"] == "failed" and "3 times" in outcome["reason"]
    assert (await asker.ask(name, "harmless"))["ok"]
    assert bot.messages == ["harmless"]


async def test_serial_instance_takes_the_turns_of_a_conversation_one_at_a_time(stage):
    asker, bot = await stage.caller(), await stage.bot(serial=True)
    opening = await asker.ask(bot.name, "first", wait_seconds=0)
    first = await bot.job()
    await asker.begin(bot.name, "second", conversation_id=opening["conversation_id"])
    await asker.begin(bot.name, "unrelated")
    await bot.job()
    assert bot.messages == ["first", "unrelated"]
    first.finish()
    assert (await bot.job()).ask.message == "second"
