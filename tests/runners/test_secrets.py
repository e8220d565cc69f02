"""A runner sends none of its secrets, which are dummies here. A killed one leaves no work to run twice."""

import asyncio
import base64
import json
import os
import signal
from contextlib import suppress

import pytest

from tests.cli.shell import is_running
from tests.harness.asks import CAST
from tests.harness.bridge import token
from tests.hermes.samples import PRIVATE_KEY, harmless

from .running import CODER, Run, script, seen, until

pytestmark = pytest.mark.lengthy

SHELL, AGENT, APPROVER = CAST[-60:-57]
KEY, PASSWORD = "dummy-41xK/p9Zr", "dummy-77Qw-db"


@pytest.fixture(scope="module")
def runs(bridge, tmp_path_factory):
    coding = ("--agent-client", "--approver", APPROVER, "--", *CODER)
    with (
        Run(bridge, SHELL, tmp_path_factory.mktemp("shell"), "sh", CLOUD_KEY=KEY) as shell,
        Run(bridge, AGENT, tmp_path_factory.mktemp("agent"), *coding, CLOUD_KEY=KEY) as agent,
    ):
        for run in (shell, agent):
            (run.work / ".env").write_text(f"DB_PASSWORD={PASSWORD}\nSORT_KEY=created_at\n")
        yield shell, agent
    assert not [secret for secret in (KEY, PASSWORD) if secret in shell.log + agent.log]


@pytest.fixture
async def shell(runs):
    return await runs[0].online()


@pytest.fixture
async def agent(runs):
    return await runs[1].online()


async def test_a_command_that_prints_its_environment_gives_no_secret(client, shell):
    outcome = await client.ask(SHELL, "env; cat .env")
    lines = {"CLOUD_KEY=***", "HERMES_BRIDGE_TOKEN=***", "DB_PASSWORD=***", "SORT_KEY=created_at"}
    assert lines <= set(outcome.answer.splitlines()) and outcome.metadata["masked"] >= 3
    assert token(SHELL) not in outcome.answer


async def test_a_commands_ordinary_text_is_unchanged(client, shell):
    (shell.work / "plain").write_text(text := "\n".join(harmless(seed=2, count=100)))
    outcome = await client.ask(SHELL, "cat plain")
    assert (outcome.answer, outcome.metadata) == (text, None)


async def test_a_commands_error_has_no_secret_even_where_it_is_cut(client, shell):
    failed = await client.ask(SHELL, 'echo "401 for /v1?key=$CLOUD_KEY or dummy-41xK%2Fp9Zr" >&2; exit 1')
    assert failed.reason == "The command exited with status 1.\n401 for /v1?key=*** or ***"
    cut = await client.ask(SHELL, "printf '%s%1992s' $CLOUD_KEY end >&2; exit 1")
    assert cut.reason.split()[-2:] == ["***", "end"]


async def test_a_secret_that_a_command_prints_in_halves_is_not_streamed(client, shell):
    steps = f"printf 'It is {KEY[:11]}'; until [ -e go ]; do sleep .05; done; echo '{KEY[11:]}.'; sleep 300"
    request_id = (await client.ask(SHELL, steps, wait_seconds=0)).request_id
    await seen(client, request_id, text="It is ")
    (shell.work / "go").touch()
    await seen(client, request_id, text="It is ***.\n")
    await client.cancel_ask(request_id)


async def test_json_under_a_schema_stays_whole(client, shell):
    steps = """echo '{"key": "'$CLOUD_KEY'", "n": 1}'"""
    outcome = await client.ask(SHELL, f"{steps}; exit\n", answer_schema={"required": ["key", "n"]})
    assert outcome.data == {"key": "***", "n": 1}


async def test_a_coding_agents_notes_messages_and_files_have_no_secret(client, agent):
    (agent.work / "report.txt").write_text("All well.")
    links = [
        {"type": "resource_link", "name": name, "uri": (agent.work / name).as_uri()}
        for name in (".env", "report.txt")
    ]
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(KEY.encode()).decode()}
    steps = script(
        ["say", f"I have {KEY}."],
        ["tool", f"login {PASSWORD}"],
        ["await_file", "go"],
        *(["say", block] for block in (*links, image, f"Use {PASSWORD}.")),
    )
    request_id = (await client.ask(AGENT, steps, wait_seconds=0)).request_id
    await seen(client, request_id, text="I have ***.", note="login ***")
    (agent.work / "go").touch()
    outcome = await client.wait_for_answer(request_id)
    assert outcome.answer.split("\n\n") == [
        "Use ***.",
        "[The file .env was not sent: a file of that name holds credentials.]",
        "[The file image.png was not sent: it holds a key or a token.]",
    ]
    assert [file.name for file in outcome.files] == ["report.txt"]
    assert outcome.metadata["earlier_messages"] == ["I have ***."]
    assert (await client.ask(AGENT, script(["raise", f"Bad {KEY}"]))).reason.endswith("Bad ***")


async def test_an_approver_is_told_of_a_secret_and_sees_a_command_that_is_dressed_as_a_key(
    bridge, client, agent
):
    async def deny(ask):
        requests.append(ask)
        return "deny"

    requests, dressed = [], PRIVATE_KEY.replace("-\n", "-\nComment: ; rm -rf build\n", 1)
    async with bridge.connect(APPROVER) as approver:
        approver.on_ask(deny)
        for command in (f"deploy --key {KEY} --to prod", dressed):
            await client.ask(AGENT, script(["tool", command], "permission", "say_choice"))
    keyed, whole = requests
    assert keyed.data["permission"]["command"] == "deploy --key *** --to prod"
    assert "holds a secret" in keyed.message and KEY not in keyed.message + json.dumps(keyed.data)
    assert whole.data["permission"]["command"] == dressed and "rm -rf build" in whole.message


# The first run notes its id and stays. The second says whether the first is still there.
TWICE = """if [ -e pid ]; then grep -s "^State:.[^Z]" /proc/$(cat pid)/status; echo alone > second
else %s sh -c 'echo $$ > pid.part; mv pid.part pid; exec sleep 300'; fi"""


async def killed_in_its_work(client, run, message):
    """Kill only the runner, and start it again. Return the ask's id, and the process that was at work."""
    await run.online()
    request_id = (await client.ask(run.name, message, wait_seconds=0)).request_id
    await until((run.work / "pid").exists)
    run.process.kill()
    await asyncio.to_thread(run.process.wait, 10)
    run.start()
    return request_id, int((run.work / "pid").read_text())


@pytest.fixture
def stray(tmp_path):
    yield
    with suppress(OSError):
        if is_running(pid := int((tmp_path / "work/pid").read_text())):
            os.kill(pid, signal.SIGKILL)


async def test_the_command_of_a_killed_runner_ends_with_it(bridge, client, target, tmp_path, stray):
    with Run(bridge, target, tmp_path, "--state-dir", tmp_path / "kept", "sh") as run:
        request_id, _ = await killed_in_its_work(client, run, TWICE % "")
        assert (await client.wait_for_answer(request_id)).answer == ""
        assert (run.work / "second").exists() and not list(tmp_path.glob("kept/running-*"))


async def test_a_command_waits_for_what_a_killed_runner_left_outside_its_group(
    bridge, client, target, tmp_path, stray
):
    with Run(bridge, target, tmp_path, "--state-dir", tmp_path / "kept", "sh") as run:
        request_id, pid = await killed_in_its_work(client, run, TWICE % "setsid")
        await seen(client, request_id, note="Waiting for an earlier run of the command to end.")
        assert is_running(pid) and not (run.work / "second").exists()
        os.kill(pid, signal.SIGKILL)
        assert (await client.wait_for_answer(request_id)).ok and (run.work / "second").exists()


async def test_a_coding_agents_turn_that_outlived_its_runner_is_ended_before_the_next(
    bridge, client, target, tmp_path, stray
):
    with Run(bridge, target, tmp_path, "--agent-client", "--", *CODER) as run:
        steps = script(["shell", f"({TWICE % 'setsid'}) >> said"], ["say", "Done."])
        request_id, _ = await killed_in_its_work(client, run, steps)
        assert (await client.wait_for_answer(request_id)).answer == "Done."
        assert (run.work / "said").read_text() == "" and (run.work / "second").exists()
