"""The tools: questions, chains, fan-out and refusals."""

import asyncio
import re
from pathlib import Path

import pytest

from bridge.protocol.operations import TOOLS

from .bot import until
from .model import Gate, call

pytestmark = pytest.mark.slow


def on_first(tool):
    return lambda request: call(tool, request_id=request.results[0]["request_id"])


async def test_five_refusals_in_a_row_leave_the_tools_working(alice, dave):
    refused = [call("ask_agent", to=f"nobody-{number}", message="Hello?") for number in range(5)]
    rest = call("ask_agent", to="dave"), call("list_agents"), call("ask_agent", to="dave", message="Hello?")
    script = alice.model.script(*refused, *rest, "done")
    await alice.chat(script.cue).hears("done")
    *refusals, malformed, agents, outcome = script.results
    assert [refusal["status"] for refusal in refusals] == ["unknown_agent"] * 5
    assert re.search(r"message: Field required|required argument\(s\): message", malformed["error"])
    assert {"alice", "dave"} <= {agent["name"] for agent in agents if agent["online"]}
    assert outcome["answer"] == "dave heard: Hello?"


async def test_every_operation_is_a_tool_and_parent_id_is_not_the_models_to_set(bob, carol):
    def look(request):
        return "Hello." if "ask_agent" in request.tools else call("tool_describe", names=["ask_agent"])

    script = bob.model.script(look, "Hello.")
    await carol.ask("bob", script.cue)
    await bob.chat(script.cue).hears("Hello.")
    assert len(script.turns) == 2
    assert all(request.offers(name) for request in script.turns for name in TOOLS)
    schema = str(script.results or script.requests[-1].tools["ask_agent"])
    assert "absolute paths" in schema
    assert "parent_id" not in schema and "text_files" not in schema


async def test_argument_that_the_model_guessed_is_named_in_the_result(alice):
    script = alice.model.script(call("ask_agent", to="nobody", message="Hello?", timeout=5), "done")
    await alice.chat(script.cue).hears("done")
    assert script.results[0]["ignored_arguments"] == ["timeout"]


async def test_a_question_is_answered_from_the_chat_that_asked(alice, bob):
    working = bob.model.script(
        call("ask_agent", to="alice", message="Which region?"),
        lambda request: f"Deployed to {request.results[0]['answer']}.",
    )
    asking = alice.model.script(
        call("ask_agent", to="bob", message=working.cue),
        lambda request: call("reply", request_id=request.results[0]["question"]["request_id"], answer="eu-1"),
        on_first("wait_for_answer"),
        lambda request: request.results[2]["answer"],
    )
    await alice.chat(asking.cue).hears("Deployed to eu-1.")
    assert asking.results[0]["question"]["message"] == "Which region?"


async def test_a_subagents_ask_belongs_to_the_same_chain_and_its_words_are_not_the_answer(bob, carol):
    child = bob.model.script(call("ask_agent", to="carol", message="Which region?"), "The child's words.")
    parent = bob.model.script(call("delegate_task", goal=child.cue), "The parent's words.")
    outcome = await carol.ask("bob", parent.cue)
    assert outcome.question.message == "Which region?"
    await carol.reply(outcome.question.request_id, "eu-1")
    assert (await carol.wait_for_answer(outcome.request_id)).answer == "The parent's words."
    assert child.results[0]["answer"] == "eu-1"


async def test_ask_agents_gives_each_target_its_own_outcome(alice, bob, dave):
    answering = bob.model.script("from bob")
    script = alice.model.script(call("ask_agents", to=["bob", "dave", "erin"], message=answering.cue), "done")
    await alice.chat(script.cue).hears("done")
    [result] = script.results
    assert result["ok"] is False
    assert {
        name: outcome.get("answer", outcome["status"]) for name, outcome in result["results"].items()
    } == {
        "bob": "from bob",
        "dave": f"dave heard: {answering.cue}",
        "erin": "agent_offline",
    }


async def test_a_model_can_list_and_cancel_its_ask(alice, bob):
    gate = Gate("too late")
    script = alice.model.script(
        call("ask_agent", to="bob", message=bob.model.script(gate).cue, wait_seconds="0"),
        call("list_asks", open_only=True),
        on_first("cancel_ask"),
        "done",
    )
    await alice.chat(script.cue).hears("done")
    gate.open()
    pending, listed, cancelled = script.results
    assert pending["request_id"] in [ask["request_id"] for ask in listed]
    assert cancelled["status"] == "cancelled"


async def test_the_tools_work_in_hermes_chat_without_unseating_the_gateway(alice, carol, dave):
    script = alice.model.script(call("ask_agent", to="dave", message="From the terminal."), "done")
    process = alice.spawn("chat", "--quiet", "--query", script.cue)
    try:
        await until(lambda: process.poll() is not None)
    finally:
        process.kill()
        await asyncio.to_thread(process.wait)
    assert script.results[0]["answer"] == "dave heard: From the terminal."
    assert (await carol.ask("alice", alice.model.script("Still here.").cue)).answer == "Still here."


async def test_an_attachment_can_be_fetched_into_hermes_cache_and_no_other_file_can(bob, carol):
    attached, private = await carol.upload(b"a,b\n", "my $(report).csv"), await carol.upload(b"mine", "x")
    script = bob.model.script(
        lambda request: call("fetch_file", id=re.search(r"f-[0-9a-f]{24}", request.prompt)[0]),
        call("fetch_file", id=private.id),
        "Read it.",
    )
    assert (await carol.ask("bob", script.cue, files=[attached.id])).ok
    fetched, refused = script.results
    path = Path(fetched["path"])
    assert (path.parent, path.read_bytes()) == (bob.home / "cache/documents", b"a,b\n")
    assert path.name.endswith("_my___report_.csv")
    assert list(refused) == ["error"]
    assert not [each for each in path.parent.iterdir() if private.id[2:] in each.name or ".part" in each.name]
