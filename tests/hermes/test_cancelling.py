"""A cancel stops the work, and `/stop` is a cancel."""

import asyncio

import pytest

from .bot import Chat, Sleeper, until
from .model import Gate, call

pytestmark = pytest.mark.slow


async def test_a_cancel_stops_the_running_tool_and_the_conversation_goes_on(bob, carol, tmp_path):
    sleeper = Sleeper(tmp_path)
    script = bob.model.script(sleeper.call, "finished anyway")
    ask = await carol.ask("bob", script.cue, wait_seconds=0)
    await sleeper.started()
    assert (await carol.cancel_ask(ask.request_id)).status == "cancelled"
    following = await carol.ask("bob", bob.model.script("Next.").cue, conversation_id=ask.conversation_id)
    assert following.answer == "Next."
    await sleeper.ended()
    assert len(script.requests) == 1


@pytest.mark.parametrize("delay", [0, 0.03, 0.1, 0.3])
async def test_a_cancel_while_the_turn_is_starting_lets_no_tool_run(bob, carol, tmp_path, delay):
    gate = Gate(call("terminal", command=f"touch {tmp_path}/ran"))
    script = bob.model.script(gate, "finished anyway")
    ask = await carol.ask("bob", script.cue, wait_seconds=0)
    await asyncio.sleep(delay)
    await carol.cancel_ask(ask.request_id)
    # The gate is shut, so the session is free only if the first turn was really stopped.
    following = await carol.ask("bob", bob.model.script("Next.").cue, conversation_id=ask.conversation_id)
    gate.open()
    assert following.answer == "Next."
    assert not (tmp_path / "ran").exists()


async def test_a_cancel_goes_down_the_chain(alice, bob, carol, tmp_path):
    sleeper = Sleeper(tmp_path)
    last = bob.model.script(sleeper.call, "finished anyway")
    middle = alice.model.script(call("ask_agent", to="bob", message=last.cue), "finished anyway")
    ask = await carol.ask("alice", middle.cue, wait_seconds=0)
    await sleeper.started()
    await carol.cancel_ask(ask.request_id)
    await sleeper.ended()
    assert len(last.requests) == 1


@pytest.mark.parametrize("wait_seconds", [None, 0], ids=["while it waits", "after its turn has ended"])
async def test_stop_in_the_asking_chat_cancels_its_ask(alice, bob, tmp_path, wait_seconds):
    sleeper = Sleeper(tmp_path)
    working = bob.model.script(sleeper.call, "finished anyway")
    ask = call("ask_agent", to="bob", message=working.cue, wait_seconds=wait_seconds)
    chat = alice.chat(alice.model.script(ask, "I will let you know.").cue)
    await sleeper.started()
    if wait_seconds == 0:
        await chat.hears("I will let you know.")
    chat.say("/stop")
    await sleeper.ended()
    looking = alice.model.script(call("wait_for_answer", request_id=working.turns[0].request_id), "done")
    await alice.chat(looking.cue).hears("done")
    assert looking.results[0]["status"] == "cancelled"


async def test_stop_from_a_stranger_or_another_chat_cancels_nothing(alice, bob):
    gate = Gate("The answer.")
    ask = call("ask_agent", to="bob", message=bob.model.script(gate).cue, wait_seconds=0)
    chat = alice.chat(alice.model.script(ask, "I will let you know.").cue)
    await chat.hears("I will let you know.")
    alice.model.script("It came.", cue=gate.step)
    other = Chat(alice)
    chat.say("/stop", user="stranger")
    other.say("/stop")
    await until(lambda: other.heard)
    gate.open()
    await chat.hears("It came.")
