from itertools import pairwise

import pytest


async def ring(stage, **options):
    """Return three bots, each holding a link of the chain asker → first → second → third."""
    asker = await stage.caller()
    bots = [await stage.bot(**options), await stage.bot(on=0), await stage.bot()]
    await asker.begin(bots[0].name, "root")
    jobs = [await bots[0].job()]
    for bot, to in pairwise(bots):
        await bot.delegate(jobs[-1], to.name)
        jobs.append(await to.job())
    return bots, jobs


async def test_ask_whose_ancestors_hold_every_slot_is_refused_at_once_with_the_cycle(stage, door):
    (first, second, third), jobs = await ring(stage, capacity=1)
    caller = await stage.caller(door, third.name)
    outcome = await caller.ask(first.name, "round again", parent_id=jobs[2].id, wait_seconds=0)
    assert outcome["status"] == "deadlock" and "request_id" not in outcome
    assert f"{first.name} → {second.name} → {third.name} → {first.name}" in outcome["detail"]


@pytest.mark.parametrize("room", ["a second slot", "no limit", "a second instance"])
async def test_the_same_ring_succeeds_with_free_capacity(stage, room):
    (first, _, third), jobs = await ring(stage, capacity={"a second slot": 2, "no limit": None}.get(room, 1))
    taker = await stage.bot(name=first.name, capacity=1, on=0) if room == "a second instance" else first
    asked = await third.delegate(jobs[2], first.name)
    (await taker.job()).finish()
    assert (await third.outcome(asked)).ok


@pytest.mark.lengthy
async def test_ring_waits_when_a_slot_is_held_by_an_ask_that_can_finish(stage):
    (first, _, third), jobs = await ring(stage, capacity=2)
    await (await stage.caller()).begin(first.name, "unrelated")
    unrelated = await first.job()
    asked = await third.delegate(jobs[2], first.name)
    assert (await third.client.wait_for_answer(asked.request_id, wait_seconds=6)).status == "pending"
    unrelated.finish()
    (await first.job()).finish()
    assert (await third.outcome(asked)).ok


async def test_agent_with_one_slot_cannot_ask_itself(stage):
    asker, bot = await stage.caller(), await stage.bot(capacity=1)
    await asker.begin(bot.name, "root")
    outcome = await bot.delegate(await bot.job(), bot.name)
    assert outcome.status == "deadlock" and f"{bot.name} → {bot.name}" in outcome.detail


async def test_ask_into_a_conversation_that_its_ancestor_holds_is_refused_but_a_new_one_is_not(stage):
    first, second, third = await stage.bot(on=0), await stage.bot(serial=True), await stage.bot()
    await first.client.ask(second.name, "root", wait_seconds=0)
    root = await second.job()
    await second.delegate(root, third.name)
    await third.delegate(await third.job(), first.name)
    job = await first.job()

    refused = await first.delegate(job, second.name, conversation_id=root.ask.conversation_id)
    assert refused.status == "deadlock" and "conversation" in refused.detail
    assert f"{second.name} → {third.name} → {first.name} → {second.name}" in refused.detail
    asked = await first.delegate(job, second.name)
    (await second.job()).finish()
    assert (await first.outcome(asked)).ok


async def crossing(stage, size, capacity):
    """Return bots that each hold an unrelated ask and have asked the next, with those jobs and asks."""
    asker, bots = await stage.caller(), [await stage.bot(capacity=capacity, on=n % 2) for n in range(size)]
    for bot in bots:
        await asker.begin(bot.name, "unrelated")
    jobs = [await bot.job() for bot in bots]
    return bots, jobs, [await bots[n].delegate(jobs[n], bots[(n + 1) % size].name) for n in range(size)]


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.lengthy
async def test_watcher_ends_only_the_youngest_of_crossed_asks(stage, size):
    bots, jobs, asks = await crossing(stage, size, capacity=1)
    youngest = await bots[-1].outcome(asks[-1])
    assert youngest.status == "deadlock"
    assert " → ".join(bot.name for bot in [bots[-1], *bots]) in youngest.detail
    for n in reversed(range(size - 1)):
        jobs[n + 1].finish()
        (await bots[n + 1].job()).finish()
        assert (await bots[n].outcome(asks[n])).ok


async def test_crossed_asks_succeed_with_free_capacity(stage):
    bots, _, asks = await crossing(stage, 2, capacity=2)
    for bot in bots:
        (await bot.job()).finish()
    assert [(await bot.outcome(ask)).status for bot, ask in zip(bots, asks, strict=True)] == ["ok", "ok"]
