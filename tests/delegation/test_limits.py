import asyncio
import itertools

from ..harness.bridge import eventually
from .stage import echo

# The limits on chains are the defaults.
SETTINGS = {"limits": {"max_open_asks": 60, "asks_per_minute": 120}}


async def test_bots_that_always_ask_on_in_fresh_conversations_are_stopped_by_max_depth(stage, door):
    names = [stage.name() for _ in range(3)]

    async def ask_on(client, ask):
        outcome = await client.ask(names[(names.index(ask.to) + 1) % 3], "Thank you!")
        return outcome.answer or f"{outcome.status}: {outcome.detail}"

    bots = [await stage.bot(ask_on, name, on=n % 2) for n, name in enumerate(names)]
    answer = (await (await stage.caller(door)).ask(names[0], "Thank you!"))["answer"]
    assert answer.startswith("loop: ") and "max_depth" in answer
    assert len({ask.conversation_id for bot in bots for ask in bot.given}) == 8


async def test_two_bots_that_answer_each_question_with_a_question_are_stopped(stage, door):
    callers = [await stage.caller(door, on=on) for on in (0, 1)]
    request_id = await callers[0].begin(callers[1].name, "Thanks!", queue=True)
    for depth in itertools.count(1):
        me, you = callers[depth % 2], callers[(depth + 1) % 2]
        outcome = await me.ask(you.name, "No, thank you!", parent_id=request_id, wait_seconds=0)
        if outcome["status"] != "pending" or depth > 8:
            break
        request_id = outcome["request_id"]
    assert (outcome["status"], depth) == ("loop", 8)


async def test_max_asks_per_chain_holds_exactly_when_both_bridges_add_to_the_chain(stage):
    asker, outer, inner = await stage.caller(), await stage.bot(), await stage.bot(echo)
    await asker.begin(outer.name, "root")
    job = await outer.job()

    async def ask_until_refused(on):
        caller = await stage.caller(name=outer.name, on=on)
        while (outcome := await caller.ask(inner.name, "more", parent_id=job.id))["ok"]:
            pass
        return outcome

    for outcome in await asyncio.gather(*map(ask_until_refused, (0, 1, 0, 1))):
        assert outcome["status"] == "loop" and "max_asks_per_chain" in outcome["detail"]
    assert len(inner.given) == 99
    assert (await outer.client.ask(inner.name, "another chain")).ok


async def test_max_open_asks_counts_both_bridges_and_lifts_when_an_ask_ends(stage, door):
    asker, name = await stage.caller(), stage.name()
    asked = [await asker.begin(name, str(n), queue=True) for n in range(60)]
    there = await stage.caller(door, asker.name, on=1)
    assert await there.status(asked[-1]) == "pending"
    refused = await there.ask(name, "too many", queue=True, wait_seconds=0)
    assert refused["status"] == "rate_limited" and "max_open_asks" in refused["detail"]
    assert refused["retry_after_ms"] > 0
    await asker.cancel(asked[0])

    async def accepted():
        return (await there.ask(name, "room again", queue=True, wait_seconds=0))["status"] == "pending"

    await eventually(accepted)


async def test_asks_per_minute_says_when_to_retry_and_spares_retries_and_other_askers(stage, door):
    asker, bot = await stage.caller(), await stage.bot(echo)
    for batch in range(4):
        asks = (asker.ask(bot.name, "hi", idempotency_key=f"{batch}-{n}") for n in range(30))
        assert all(outcome["ok"] for outcome in await asyncio.gather(*asks))
    same = await stage.caller(door, asker.name)
    refused = await same.ask(bot.name, "one more")
    assert refused["status"] == "rate_limited" and "asks_per_minute" in refused["detail"]
    assert 0 < refused["retry_after_ms"] <= 60_000
    assert (await same.ask(bot.name, "hi", idempotency_key="0-0"))["ok"]
    assert (await (await stage.caller(door)).ask(bot.name, "hi"))["ok"]


async def test_honest_conversation_of_fifty_turns_passes_every_guard_even_inside_a_chain(stage):
    asker, partner = await stage.caller(), await stage.bot(echo, capacity=1, serial=True, on=0)

    async def converse(client, ask=None):
        conversation_id = None
        for turn in range(50):
            outcome = await client.ask(partner.name, f"turn {turn}", conversation_id=conversation_id)
            assert outcome.ok, outcome
            conversation_id = outcome.conversation_id
        return conversation_id

    talker = await stage.bot(converse, capacity=1)
    conversations = [await converse(talker.client), (await asker.ask(talker.name, "Talk."))["answer"]]
    assert [ask.conversation_id for ask in partner.given] == [c for c in conversations for _ in range(50)]
