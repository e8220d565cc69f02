"""A Hermes bot as an A2A server, with no setting of its own."""

import pytest

from ..a2a_door.peers import answer, official, sent, state, text
from .model import call

pytestmark = pytest.mark.slow


async def test_an_a2a_client_answers_the_bots_question_and_gets_its_answer(bridge, bob):
    script = bob.model.script(call("ask_agent", to="carol", message="Which region?"), "Deployed.")
    async with official(bridge, "JSONRPC", "carol", streaming=False) as client:
        task = await sent(client, script.cue)
        assert (state(task), text(task["status"]["message"])) == ("input_required", "Which region?")
        assert answer(await sent(client, "eu-west", contextId=task["contextId"])) == "Deployed."
    assert script.results[0]["answer"] == "eu-west"
