import asyncio

import pytest

from ..harness.bots import original_bot
from .conftest import NAMES
from .stage import echo

# Only the first hundred may be asked, so a question to any other gets through on no rule.
SETTINGS = {"ask_timeout_ms": 4000, "acl": [{"from": "*", "to": "agent-0*", "actions": ["ask"]}]}


async def ask_back(client, ask):
    answer = await client.ask(ask.sender, "Which region?")
    return f"Deployed to {answer.answer}" if answer.ok else f"The question ended as {answer.status}"


async def test_waiting_call_returns_the_question_and_the_work_finishes_after_the_reply(stage, door):
    asker, bot = await stage.caller(door), await stage.bot(ask_back, capacity=1)
    asked = await asker.ask(bot.name, "Deploy.")
    question = asked["question"]
    assert (asked["status"], asked["ok"], question["message"]) == ("question", False, "Which region?")
    assert question["request_id"] in asked["detail"] and asked["request_id"] in asked["detail"]
    assert await asker.reply(question["request_id"], "eu-west") == {"ok": True}
    assert (await asker.wait(asked["request_id"]))["answer"] == "Deployed to eu-west"


async def test_every_wait_on_either_bridge_returns_the_question_until_it_is_answered(stage):
    here, bot = await stage.caller(), await stage.bot()
    there = await stage.caller(name=here.name, on=1)
    request_id = await here.begin(bot.name, "Deploy.")
    waits = asyncio.gather(here.wait(request_id), there.wait(request_id))
    job = await bot.job()
    questions = [await bot.delegate(job, here.name, text) for text in ("Where?", "When?")]
    assert [outcome["question"]["message"] for outcome in await waits] == ["Where?"] * 2
    for question, text in zip(questions, ("Where?", "When?"), strict=True):
        for asker in (here, there, here):
            assert (await asker.wait(request_id))["question"]["message"] == text
        assert (await there.reply(question.request_id, "There."))["ok"]
    assert await here.status(request_id) == "pending"


async def test_question_wakes_nobody_and_needs_no_free_slot(stage):
    inner = await stage.bot(ask_back)

    async def middle(client, ask):
        asked = await client.ask(inner.name, "Deploy.")
        await client.reply(asked.question.request_id, "us-east")
        return (await client.wait_for_answer(asked.request_id)).answer

    asker, outer = await stage.caller(), await stage.bot(middle, capacity=1, on=0)
    assert (await asker.ask(outer.name, "Release."))["answer"] == "Deployed to us-east"
    assert outer.messages == ["Release."]


async def test_question_needs_no_access_rule_though_a_plain_ask_does(stage):
    asker, bot = await stage.caller(name=NAMES[-1]), await stage.bot(ask_back)
    assert (await bot.client.ask(asker.name, "Hello?", queue=True)).status == "forbidden"
    assert (await asker.ask(bot.name, "Deploy."))["status"] == "question"


@pytest.mark.lengthy
async def test_unanswered_question_times_out_and_the_parent_goes_on(stage):
    asker, bot = await stage.caller(), await stage.bot()
    request_id = await asker.begin(bot.name, "Deploy.")
    job = await bot.job()
    assert (await bot.outcome(await bot.delegate(job, asker.name))).status == "timeout"
    assert await asker.status(request_id) == "pending"
    job.finish("I guessed.")
    assert (await asker.wait(request_id))["answer"] == "I guessed."


async def test_target_on_mcp_asks_its_question_by_naming_the_parent(stage):
    asker, target = await stage.caller(), await stage.caller("mcp", on=1)
    async with original_bot(stage.bridges[1], target.name) as bot:
        request_id = await asker.begin(target.name, "Deploy.", queue=True)
        wake = await bot.wake()
        asking = asyncio.create_task(target.ask(wake["from"], "Where?", parent_id=wake["request_id"]))
        await asker.reply((await asker.wait(request_id))["question"]["request_id"], "eu-west")
        assert (await asking)["answer"] == "eu-west"


async def test_parent_must_be_an_open_ask_addressed_to_the_caller(stage, door):
    asker, other, name = await stage.caller(door), await stage.bot(echo), stage.name()
    request_id, target = await asker.begin(name, "Work.", queue=True), await stage.caller(door, name)
    assert (await asker.ask(other.name, "part", parent_id=request_id))["status"] == "unknown_request"
    assert (await target.ask(other.name, "part", parent_id=request_id))["ok"]
    await target.reply(request_id, "Done.")
    assert (await target.ask(other.name, "part", parent_id=request_id))["status"] == "unknown_request"
