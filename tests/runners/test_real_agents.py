"""Real OpenCode and real Hermes, on a scripted model, with the runners."""

import json
import os
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from bridge import connect
from tests.cli.shell import is_running
from tests.harness import tools
from tests.harness.asks import CAST
from tests.harness.bridge import ADMIN_TOKEN, eventually, token
from tests.hermes.bot import HERE as HERMES_TESTS
from tests.hermes.bot import Bot, Profile
from tests.hermes.model import Failure, Gate, Model, Streamed, call

from .peers import Peer
from .running import Run, script, seen, until

pytestmark = pytest.mark.slow

CODER, APPROVER, HERMES = CAST[-20:-17]


@pytest.fixture(scope="module")
def model():
    with closing(Model()) as model:
        yield model


@pytest.fixture(scope="module")
def opencode_run(bridge, model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("opencode")
    limit = {"context": 200_000, "output": 4096}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "models": {"m": {"name": "m", "cost": {"input": 10, "output": 100}, "limit": limit}},
        "options": {"baseURL": model.url, "apiKey": "unused"},
    }
    config = {
        "model": "mock/m",
        "share": "disabled",
        "permission": {"bash": "ask"},
        "agent": {"title": {"disable": True}},
        "provider": {"mock": provider},
    }
    off = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    env = [f"HOME={directory}", f"PATH={os.defpath}", f"OPENCODE_CONFIG_CONTENT={json.dumps(config)}"]
    env += [f"OPENCODE_DISABLE_{name}=1" for name in off]
    fence = [sys.executable, Path(__file__).with_name("fence.py"), f"{model.server_port},{bridge.port}"]
    command = ["env", "-i", *env, *fence, tools.opencode(), "acp"]
    with Run(bridge, CODER, directory, "--agent-client", "--approver", APPROVER, "--", *command) as run:
        yield run


@pytest.fixture
async def opencode(opencode_run):
    return await opencode_run.online()


@pytest.fixture(scope="module")
def hermes_bot(bridge, tmp_path_factory):
    with Bot(tmp_path_factory.mktemp("hermes"), bridge.ws_url, token(HERMES)) as bot:
        bot.start()
        yield bot


@pytest.fixture
async def hermes(hermes_bot):
    await hermes_bot.running()
    return hermes_bot


async def test_opencode_holds_a_conversation_across_a_kill_of_the_runner(client, model, opencode):
    listing = call("glob", pattern="*.md")
    one = model.script(Streamed(["Let me look.", listing]), Streamed(["The word ", "is heron."]))
    file = await client.upload(b"Herons eat fish.", "notes.txt")
    first = await client.ask(CODER, f"/compact {one.cue}", files=[file.id])
    assert first.answer == "The word is heron.", first
    assert "Herons eat fish." in one.turns[0].prompt
    await opencode.restart()
    two = model.script("Still heron.")
    second = await client.ask(CODER, two.cue, conversation_id=first.conversation_id)
    assert second.answer == "Still heron."
    assert "The word is heron." in two.requests[0].text
    three = model.script("Heron again.")
    third = await client.ask(CODER, three.cue, conversation_id=first.conversation_id)
    assert first.usage.cost_usd == 2 * second.usage.cost_usd
    assert second.usage == third.usage
    assert third.usage.model_dump() == {
        "input_tokens": 100,
        "output_tokens": 7,
        "cost_usd": 0.0013,
        "model": "mock/m",
    }


async def test_opencode_is_denied_a_command_and_then_allowed_one_by_the_approver(
    bridge, client, model, opencode
):
    requests = []

    async def approve(ask):
        requests.append(ask)
        return "allow" if ask.data["permission"]["command"] == "touch allowed" else "deny"

    def touching(name):
        return model.script(call("bash", command=f"touch {name}", description="Make a file"), "Done.")

    model.script("I may not.", cue="permission was denied")
    async with bridge.connect(APPROVER) as approver:
        approver.on_ask(approve)
        assert (await client.ask(CODER, touching("denied").cue)).answer == "I may not."
        assert (await client.ask(CODER, touching("allowed").cue)).answer == "Done."
    assert [path.name for path in opencode.work.iterdir()] == ["allowed"]
    assert "\n    touch denied\n" in requests[0].message and len(requests) == 2


async def test_opencode_is_cancelled_and_goes_on(client, model, opencode):
    held = Gate("never seen")
    slow = model.script(Streamed(["Thinking", held]))
    outcome = await client.ask(CODER, slow.cue, wait_seconds=0)
    await seen(client, outcome.request_id, text="Thinking")
    await client.cancel_ask(outcome.request_id)
    after = await client.ask(CODER, model.script("Next.").cue, conversation_id=outcome.conversation_id)
    held.open()
    assert after.answer == "Next." and "would not stop" not in opencode.log


async def test_a_model_error_fails_opencodes_ask(client, model, opencode):
    outcome = await client.ask(CODER, model.script(Failure(400, "No credit left")).cue)
    assert outcome.status == "failed" and "No credit left" in outcome.reason, outcome


async def test_opencode_asks_a_hermes_bot_in_the_chain_of_each_of_its_asks(
    bridge, client, model, opencode, hermes
):
    gates, asks = [], {}
    for name in ("Oslo", "Lima"):
        question = hermes.model.script(f"Rain in {name}.").cue
        gates.append(Gate(call("bridge_ask_agent", to=HERMES, message=question)))
        asking = model.script(gates[-1], lambda request: f"It says: {request.results[0]['answer']}")
        asks[name] = (await client.ask(CODER, asking.cue, wait_seconds=0)).request_id
        await until(lambda: gates[-1].reached)
    for each in gates:
        each.open()
    for name, request_id in asks.items():
        assert (await client.wait_for_answer(request_id)).answer == f"It says: Rain in {name}."
    async with bridge.connect(CODER, capacity=0) as coder:
        children = [each for each in (await coder.history()).exchanges if each.to == HERMES]
    assert {each.answer: each.parent_id for each in children} == {
        f"Rain in {n}.": id_ for n, id_ in asks.items()
    }


async def test_opencode_answers_with_a_file_through_the_bridges_tools(client, model, opencode):
    (opencode.work / "report.txt").write_text("All well.")
    replying = model.script(
        lambda request: call(
            "bridge_reply", request_id=request.request_id, answer="Here.", files=["report.txt"]
        ),
        "Sent.",
    )
    outcome = await client.ask(CODER, replying.cue)
    (opencode.work / "report.txt").unlink()
    assert outcome.answer == "Here." and await client.download(outcome.files[0]) == b"All well."


async def test_hermes_acp_is_denied_asks_back_is_cancelled_and_holds_a_conversation(
    bridge, client, asker, target, tmp_path
):
    (home := tmp_path / "home").mkdir()
    profile = Profile(home, None, None)
    env = [f"PATH={os.defpath}", f"HOME={home}", f"HERMES_HOME={home}", "AWS_EC2_METADATA_DISABLED=true"]
    (mcp,) = tools.old_mcp_python().parents[1].glob("lib/*/site-packages")  # what its extra `mcp` installs
    env += [f"PYTHONPATH={HERMES_TESTS / 'fence'}:{mcp}", f"FENCE_LOG={home / 'fence.log'}"]
    command = ["env", "-i", *env, tools.hermes(), "acp"]
    with closing(profile.model) as model, Run(bridge, target, tmp_path, "--agent-client", *command) as run:
        await run.online()
        (precious := run.work / "precious").mkdir()
        removing = model.script(call("terminal", command=f"rm -rf {precious}"), "The word is heron.")
        first = await client.ask(target, f"/help {removing.cue}")
        assert first.answer == "The word is heron." and precious.exists() and "was denied" in run.log
        assert (first.usage.input_tokens, first.usage.output_tokens) == (200, 14)
        same = {"conversation_id": first.conversation_id}
        assert (await client.ask(target, model.script("Yes.").cue, **same)).usage.input_tokens == 100
        curious = model.script(
            lambda request: call(
                next(name for name in request.tools if name.endswith("ask_agent")), to=asker, message="Which?"
            ),
            lambda request: "Blue." if "the blue one" in request.tool_texts[0] else request.tool_texts[0],
        )
        outcome = await client.ask(target, curious.cue)
        await client.reply(outcome.question.request_id, "the blue one")
        assert (await client.wait_for_answer(outcome.request_id)).answer == "Blue."
        await run.restart()
        held = Gate("never seen")
        slow = model.script(Streamed(["Thinking", held]))
        outcome = await client.ask(target, slow.cue, wait_seconds=0, **same)
        await seen(client, outcome.request_id, text="Thinking")
        await client.cancel_ask(outcome.request_id)
        after = model.script("Still heron.")
        assert (await client.ask(target, after.cue, **same)).answer == "Still heron."
        held.open()
        assert "The word is heron." in after.requests[0].text
    assert profile.read("fence.log") == ""


async def test_a_hermes_bot_asks_a_stock_a2a_server_whose_runner_is_killed_midway(
    bridge, target, hermes, tmp_path
):
    with Peer(tmp_path) as peer, peer.run(bridge, target) as run:
        await run.online()
        steps = script(["artifact", "a", "Rain"], ["await_file", "go"], ["append", "a", " at noon."])
        asking = hermes.model.script(
            call("ask_agent", to=target, message=steps), lambda request: request.results[0]["answer"]
        )
        chat = hermes.chat(asking.cue)
        async with connect(bridge.ws_url, token=ADMIN_TOKEN) as admin:
            (ask,) = await until(partial(asks_to, admin, target))
            await seen(admin, ask.request_id, text="Rain")
        await run.restart()
        peer.touch("go")
        await chat.hears("Rain at noon.")
        assert peer.calls(steps) == ["run"]


async def asks_to(admin, name):
    return [each for each in (await admin.history(order="newest")).exchanges if each.to == name]


async def test_opencode_does_not_outlive_a_runner_that_is_killed_in_a_turn(client, model, opencode):
    held = Gate("never seen")
    outcome = await client.ask(CODER, model.script(Streamed(["Thinking", held])).cue, wait_seconds=0)
    await seen(client, outcome.request_id, text="Thinking")
    family = psutil.Process(opencode.process.pid).children(recursive=True)
    opencode.process.kill()
    try:
        await eventually(lambda: not any(is_running(each.pid) for each in family), 20)
    finally:
        print([(each.pid, each.cmdline()[-3:]) for each in family if is_running(each.pid)])
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        held.open()
        await client.cancel_ask(outcome.request_id)
        await opencode.restart()
