"""A peer is not the operator, and no person is there to be asked."""

import pytest

from .bot import until
from .model import Gate, call

pytestmark = pytest.mark.slow


def removal(path):
    path.mkdir(exist_ok=True)
    return call("terminal", command=f"rm -rf {path}")


async def test_a_command_that_needs_approval_is_denied_and_the_turn_goes_on(bob, carol, tmp_path):
    script = bob.model.script(removal(tmp_path / "kept"), "I was not allowed.")
    assert (await carol.ask("bob", script.cue)).answer == "I was not allowed."
    assert "No person is in this chat" in script.requests[-1].tool_texts[0]
    assert (tmp_path / "kept").exists()


async def test_a_person_can_still_approve_a_command_in_their_own_chat(bob, tmp_path):
    chat = bob.chat(bob.model.script(removal(tmp_path / "gone"), "Removed.").cue)
    await until(lambda: any("approv" in text for text in chat.heard))
    chat.say("/approve")
    await chat.hears("Removed.")
    assert not (tmp_path / "gone").exists()


async def test_clarify_points_the_model_to_the_asker_instead_of_hanging(bob, carol):
    script = bob.model.script(call("clarify", question="Which one?"), "I picked one.")
    assert (await carol.ask("bob", script.cue)).answer == "I picked one."
    assert 'ask_agent with to="carol"' in script.results[0]["error"]


async def test_yolo_and_yes_stay_text_and_approve_nothing(bob, carol, tmp_path):
    yolo, yes = bob.model.script("Just text.", cue="\n/yolo"), bob.model.script("Yes what?", cue="\nyes")
    first = await carol.ask("bob", "/yolo")
    assert first.answer == "Just text."
    gate = Gate(removal(tmp_path / "kept"))
    script = bob.model.script(gate, "Denied.")
    again = {"conversation_id": first.conversation_id, "wait_seconds": 0}
    asks = [await carol.ask("bob", message, **again) for message in (script.cue, "yes")]
    gate.open()
    assert [(await carol.wait_for_answer(ask.request_id)).answer for ask in asks] == ["Denied.", "Yes what?"]
    assert (tmp_path / "kept").exists()
    assert yolo.turns[0].prompt.endswith("\n/yolo")
    assert yes.turns[0].prompt.endswith("\nyes")


async def test_a_reference_to_a_file_stays_text_though_a_persons_is_expanded(bob, carol):
    (bob.home / "private.txt").write_text("the private words")
    script = bob.model.script("Just text.")
    await bob.chat(f"{script.cue} @file:private.txt").hears("Just text.")
    assert "the private words" in script.turns[0].text

    references = ["@file:private.txt", "@file:.env", "@folder:plugins", "@diff", "@staged", "@git:1"]
    assert (await carol.ask("bob", " ".join([*references, script.cue]))).answer == "Just text."
    assert script.turns[1].prompt.endswith(script.cue)
    assert all(reference in script.turns[1].prompt for reference in references)
    assert "the private words" not in script.turns[1].text
    assert bob.token not in script.turns[1].text


async def test_the_operator_can_give_peers_fewer_tools_than_people(bob, carol):
    script = bob.model.script("Hello.")
    await carol.ask("bob", script.cue)
    await bob.chat(script.cue).hears("Hello.")
    assert ["write_file" in request.tools for request in script.turns] == [False, True]
