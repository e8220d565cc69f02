"""The bridge or the bot goes away in the middle of a turn."""

import asyncio
import signal

import pytest

from .bot import until
from .conftest import online
from .model import Gate, call

pytestmark = pytest.mark.slow


async def test_a_bridge_killed_mid_turn_costs_no_second_turn_and_no_answer(bridge, alice, bob):
    gate = Gate("The answer.")
    working = bob.model.script(gate)
    ask = call("ask_agent", to="bob", message=working.cue)
    chat = alice.chat(alice.model.script(ask, lambda request: request.results[0]["answer"]).cue)
    await until(lambda: gate.reached)
    bridge.kill()
    await until(lambda: bob.link["state"] == "retrying")
    await bridge.restart()
    await online(bridge, "bob")
    gate.open()
    await chat.hears("The answer.")
    assert len(working.turns) == 1


async def test_an_answer_and_its_file_wait_for_a_bridge_that_is_away(bridge, bob, carol, tmp_path):
    (tmp_path / "notes.txt").write_text("The notes.")
    gate = Gate(f"Here.\nMEDIA:{tmp_path}/notes.txt")
    ask = await carol.ask("bob", bob.model.script(gate).cue, wait_seconds=0)
    await until(lambda: gate.reached)
    bridge.kill()
    try:
        turns = bob.read("logs/agent.log").count("response ready")
        gate.open()
        await until(lambda: bob.read("logs/agent.log").count("response ready") > turns)
    finally:
        await bridge.restart()
    outcome = await carol.wait_for_answer(ask.request_id)
    assert (outcome.answer, await carol.download(outcome.files[0])) == ("Here.", b"The notes.")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
async def test_a_bot_restarted_mid_turn_answers_once(bob, carol, how):
    gate = Gate("The answer.")
    script = bob.model.script(gate)
    ask = await carol.ask("bob", script.cue, wait_seconds=0)
    await until(lambda: gate.reached)
    await asyncio.to_thread(bob.stop, how)
    gate.open()
    bob.start()
    assert (await carol.wait_for_answer(ask.request_id)).answer == "The answer."
    after = bob.model.script("Next.")
    await carol.ask("bob", after.cue, conversation_id=ask.conversation_id)
    assert len(script.turns) == 2
    assert "You were interrupted" in script.turns[1].prompt
    assert [message["content"] for message in after.turns[0].messages].count("The answer.") == 1


async def test_a_bot_started_before_the_bridge_joins_when_it_appears(bridge, bob, carol):
    bob.stop()
    bridge.kill()
    bob.start()
    try:
        await bob.running()
        assert bob.link["state"] == "retrying"
        await until(lambda: "the connection was refused" in bob.link["error_message"])
    finally:
        await bridge.restart()
    assert (await carol.ask("bob", bob.model.script("Here.").cue, queue=True)).answer == "Here."
    await until(lambda: (bob.link["state"], bob.link["error_message"]) == ("connected", None))


async def test_a_replaced_bot_says_so_leaves_the_address_and_still_serves_people(bridge, bob, carol):
    async def answer(ask):
        return "The copy."

    try:
        async with bridge.connect("bob", instance=bob.read("hermes-bridge/instance").strip()) as copy:
            copy.on_ask(answer)
            await until(lambda: "Fatal hermes-bridge adapter error (replaced)" in bob.read("logs/errors.log"))
            await bob.chat(bob.model.script("Still here.").cue).hears("Still here.")
            assert bob.link["state"] == "fatal"  # and so not "retrying"
            assert (await carol.ask("bob", "Who is there?")).answer == "The copy."
    finally:
        bob.stop()
