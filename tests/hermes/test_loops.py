"""Asks that lead to each other with no person in between come to an end."""

import asyncio
import uuid

import pytest

from .bot import until
from .model import call, reply

pytestmark = pytest.mark.slow

LIMIT = 25  # the default of max_unattended_asks


async def test_two_bots_that_reply_and_then_thank_each_other_stop(alice, bob, carol, dave):
    cue, last, head_start = f"thanks-{uuid.uuid4().hex}", None, LIMIT - 5
    scripts = [
        bot.model.script(reply(answer="Welcome."), call("ask_agent", to=other, message=cue), "Done.", cue=cue)
        for bot, other in ((alice, "bob"), (bob, "alice"))
    ]

    def statuses():
        return sorted(r.results[1]["status"] for each in scripts for r in each.requests if r.tool_texts[1:])

    for _ in range(head_start):
        last = (await carol.ask("dave", "Next.", follows=last)).request_id
    await carol.ask("alice", cue, follows=last)
    await until(lambda: len(statuses()) >= 5)
    assert statuses() == ["loop", "ok", "ok", "ok", "ok"]


async def test_late_answers_carry_a_chat_through_25_steps_and_then_it_needs_a_person(bridge, alice):
    cue, ended = f"step-{uuid.uuid4().hex}", asyncio.Semaphore(0)
    loop = asyncio.get_running_loop()

    async def answer(ask):
        await ended.acquire()
        return cue

    def report(request):
        if request.results[0]["status"] == "pending":
            loop.call_soon_threadsafe(ended.release)
        return request.results[0]["status"]

    alice.model.script(call("ask_agent", to="dave", message="Next.", wait_seconds=0), report, cue=cue)
    async with bridge.connect("dave") as dave:
        dave.on_ask(answer)
        chat = alice.chat(cue)
        for steps in range(LIMIT):
            await until(lambda steps=steps: chat.heard.count("pending") > steps)
        await chat.hears("loop")
        assert chat.heard.count("pending") == LIMIT
        ended.release()
        afresh = alice.model.script(call("ask_agent", to="dave", message="Next."), "Asked.")
        chat.say(afresh.cue)
        await chat.hears("Asked.")
        assert afresh.results[0]["status"] == "ok"


async def test_an_ask_is_made_though_the_bridge_has_forgotten_the_one_that_it_follows(alice, dave):
    script = alice.model.script(
        call("ask_agent", to="dave", message="One.", idempotency_key=uuid.uuid4().hex),
        call("ask_agents", to=["dave"], message="Two."),
        "done",
    )
    news = f"[From hermes-bridge, not from the user, about the ask r-{uuid.uuid4().hex}: {script.cue}]"
    await alice.chat(news).hears("done")
    assert [result["ok"] for result in script.results] == [True, True]
