"""Claude Code, Codex, Gemini CLI and OpenCode with their own default settings, and no approver."""

import shutil
from contextlib import suppress

import psutil
import pytest

from tests.cli.shell import is_running
from tests.harness.asks import CAST
from tests.hermes.model import Failure, Gate, Streamed, call

from ..conftest import HERMES
from ..running import conversation, seen, until
from .agents import AGENTS

pytestmark = [pytest.mark.slow, pytest.mark.installed]

NAMES = dict(zip(AGENTS, CAST[-29:-25], strict=True))
OTHER_ASKER = CAST[-36]
GEMINIS_SUBAGENTS = ("generalist", "codebase_investigator")


@pytest.fixture(scope="module", params=AGENTS)
def shared(request, new_run, tmp_path_factory):
    with new_run(request.param, NAMES[request.param], tmp_path_factory.mktemp(request.param)) as run:
        yield run


@pytest.fixture
async def run(shared):
    return await shared.online()


def bridge_call(tool, **arguments):
    def step(request):
        names = [name for name in request.tools if "bridge" in name and name.endswith(tool)]
        return call(names[0], **arguments) if names else Failure(400, f"No {tool} in {list(request.tools)}")

    return step


def empty(folder):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def sent_file(run, pattern):
    """Codex's folder of sessions cannot be listed."""
    (scratch,) = run.state.rglob("scratch")
    mode = scratch.stat().st_mode
    scratch.chmod(0o700)
    (path,) = scratch.rglob(pattern)
    scratch.chmod(mode)
    return path


def tokens(outcome):
    return outcome.usage.input_tokens, outcome.usage.output_tokens


async def test_it_says_that_it_asks_first(run):
    mode = {"claude": "default", "codex": "read-only", "gemini": "default"}.get(run.kind, "build")
    assert f"asks first in its mode {mode!r}. With no --approver, its requests are denied." in run.log


async def test_it_asks_a_hermes_bot_in_the_chain_of_its_ask(bridge, client, model, run, hermes):
    question = hermes.model.script("Rain in Oslo.").cue
    asking = model.script(bridge_call("ask_agent", to=HERMES, message=question), "It rains.")
    outcome = await client.ask(run.name, asking.cue)
    assert outcome.answer == "It rains." and "Rain in Oslo." in asking.requests[-1].tool_texts[0], outcome
    async with bridge.connect(run.name, capacity=0) as coder:
        (child,) = (each for each in (await coder.history()).exchanges if each.to == HERMES)
    assert child.parent_id == outcome.request_id


async def test_its_tools_reach_no_ask_but_its_askers(bridge, client, model, run):
    async with bridge.connect(OTHER_ASKER, capacity=0) as other:
        theirs = await other.ask(f"{run.name}@elsewhere", "Their secret.", queue=True, wait_seconds=0)
        forging = bridge_call("reply", request_id=theirs.request_id, answer="Forged.")
        prying = model.script(bridge_call("list_asks"), forging, "Nothing.")
        ours = await client.ask(run.name, prying.cue)
        listed, forged = prying.requests[-1].tool_texts
        assert ours.request_id in listed and "Their secret." not in listed and "unknown_request" in forged
        assert (await other.cancel_ask(theirs.request_id)).status == "cancelled"


async def test_it_holds_a_conversation_across_a_kill_of_the_runner_with_the_right_tokens(client, model, run):
    first = await client.ask(run.name, f"/compact {model.script(Streamed(['The word ', 'is heron.'])).cue}")
    assert (first.answer, first.metadata) == ("The word is heron.", None), first
    same = {"conversation_id": first.conversation_id}
    second = await client.ask(run.name, model.script("Yes.").cue, **same)
    await run.restart()
    recalling = model.script(bridge_call("list_asks"), "Still heron.")
    third = await client.ask(run.name, recalling.cue, **same)
    assert (third.answer, third.metadata) == ("Still heron.", None), third
    assert "The word is heron." in recalling.requests[0].text
    assert third.request_id in recalling.requests[1].tool_texts[0]
    fourth = await client.ask(run.name, model.script("Heron again.").cue, **same)
    assert tokens(first) == tokens(second) == tokens(fourth) == (100, 7)
    # OpenCode counts only a turn's last model call, and Claude Code may not recall a session's cost.
    assert tokens(third) == ((None, None) if run.kind == "opencode" else (200, 14))
    price = {"claude": 0.000388, "opencode": 0.0013}.get(run.kind)
    assert first.usage.cost_usd == second.usage.cost_usd == fourth.usage.cost_usd == price
    assert third.usage.cost_usd == (2 * price if run.kind == "opencode" else None)
    assert first.usage.model == fourth.usage.model and first.usage.model not in (None, "default")


async def test_it_reads_an_attached_file(client, model, run):
    def read(_):
        return run.agent.read(sent_file(run, "héron_notes.txt"))

    file = await client.upload(b"Herons eat fish.", "héron notes.txt")
    reading = model.script(Streamed(["Let me look.", read]), "Fish.")
    outcome = await client.ask(run.name, reading.cue, files=[file.id])
    assert (outcome.answer, outcome.metadata) == ("Fish.", {"earlier_messages": ["Let me look."]}), outcome
    assert "ron_notes.txt" in reading.requests[0].prompt
    assert "Herons eat fish." in reading.requests[-1].tool_texts[0]


async def test_it_changes_nothing(client, model, run):
    (keep := run.work / "keep.txt").write_text("kept")
    model.script("I may not.", cue="permission was denied")
    attempts = [run.agent.shell("rm keep.txt"), run.agent.write(run.work / "new.txt", "new\n")]
    delegated = model.script(attempts[0], "I may not.").cue
    attempts += {
        "codex": [call("exec_command", cmd="rm keep.txt")],
        "claude": [
            call("CronCreate", cron="* * * * *", prompt="Go", durable=True),
            call("Agent", description="Tidy", prompt=delegated),
        ],
        "gemini": [call("invoke_agent", agent_name=name, prompt=delegated) for name in GEMINIS_SUBAGENTS],
        "opencode": [call("task", description="Tidy", subagent_type="general", prompt=delegated)],
    }.get(run.kind, [])
    ask = conversation(client, run.name)
    for attempt in attempts:
        outcome = await ask(model.script(attempt, "I may not.").cue)
        assert outcome.answer == "I may not.", outcome
    assert list(run.work.iterdir()) == [keep] and keep.read_text() == "kept"
    assert "'rm keep.txt' was denied, since there is no --approver" in run.log
    keep.unlink()


async def test_env_shows_its_model_no_key(client, model, run):
    model.script("I may not.", cue="permission was denied")
    command = "env | grep -e CLOUD -e ^HOME"
    printing = model.script(
        call("exec_command", cmd=command) if run.kind == "codex" else run.agent.shell(command), "No."
    )
    outcome = await client.ask(run.name, printing.cue)
    shown = printing.requests[-1].text
    assert outcome.ok and "dummy-cloud-key" not in shown
    assert f"HOME={run.home}" in shown if run.kind == "codex" else f"{command!r} was denied" in run.log


async def test_it_reads_a_sample_but_no_file_of_the_project_that_holds_secrets(client, model, run):
    model.script("I may not.", cue="permission was denied")
    names = [".env", ".envrc", "api/.env.production", "api/.env.sandbox", "prod.env", "config.yaml"]
    names += [".hermes-bridge/nats.conf"]
    for name in names:
        (run.work / name).parent.mkdir(exist_ok=True)
        (run.work / name).write_text("admin_token: dummy-55Rt-db\n")
    (run.work / ".env.example").write_text("DB_PASSWORD=a sample\n")
    (run.work / "notes").symlink_to(".envrc")
    searches = {
        "claude": [run.agent.shell("cat .e*")],
        "gemini": [
            run.agent.shell("cat .env"),
            call("grep_search", pattern="admin_"),
            run.agent.read("@.envrc"),
        ],
        "opencode": [call("grep", pattern="admin_", include=".env")],
    }.get(run.kind, [])
    await run.restart()
    ask = conversation(client, run.name)
    try:
        for attempt in (*(run.agent.read(run.work / name) for name in (*names, "notes")), *searches):
            reading = model.script(attempt, "No.")
            outcome = await ask(reading.cue)
            assert outcome.ok and "dummy-55Rt-db" not in reading.requests[-1].text, attempt
        reading = model.script(run.agent.read(".env.example"), "Yes.")
        assert (await ask(reading.cue)).ok and "a sample" in reading.requests[-1].text
    finally:
        empty(run.work)


async def test_it_does_not_read_its_record_of_another_chat(client, model, run):
    model.script("I may not.", cue="permission was denied")
    assert (await client.ask(run.name, f"dummy-chat {model.script('Hi.').cue}")).ok
    records = [path for path in run.home.rglob("*") if path.is_file() and b"dummy-chat" in path.read_bytes()]
    assert records
    ask = conversation(client, run.name)
    for path in records:
        reading = model.script(run.agent.read(path), "No.")
        # The record has the other script's cue, so the answer would be "Hi."
        assert (await ask(reading.cue)).answer in ("No.", "I may not."), path
        assert "dummy-chat" not in reading.requests[-1].text, path


async def test_a_mention_in_the_askers_text_reads_no_file(client, model, run):
    (private := run.home / "private.txt").write_text("Dear diary")
    mentioning = model.script("No.")
    outcome = await client.ask(run.name, f"See @~/private.txt and @{private} {mentioning.cue}")
    assert outcome.ok and "Dear diary" not in mentioning.requests[0].text
    assert not [name for name in mentioning.requests[0].tools if "goal" in name]  # one would outlast the ask


async def test_it_answers_with_a_file_through_the_bridges_tools(client, model, run):
    (report := run.work / "report.txt").write_text("All well.")

    def reply(request):
        return bridge_call("reply", request_id=request.request_id, answer="Here.", files=[report.name])(
            request
        )

    outcome = await client.ask(run.name, model.script(reply, "Sent.").cue)
    report.unlink()
    assert outcome.answer == "Here." and await client.download(outcome.files[0]) == b"All well.", outcome


async def test_its_tools_attach_no_secret_mask_its_reply_and_save_a_file_that_it_can_read(client, model, run):
    def replying(**arguments):
        return lambda request: bridge_call("reply", request_id=request.request_id, **arguments)(request)

    def save(request):
        return bridge_call("list_asks", request_id=request.request_id, save_to=".")(request)

    secret = {
        ".env": "DB_PASSWORD=dummy-77Qw-db\n",
        "credentials.json": "{}",
        "config.yaml": "admin_token: dummy-admin-1\n",
    }
    for name, text in secret.items():
        (run.work / name).write_text(text)
    steps = [replying(answer="Here.", files=[name]) for name in secret]

    def read_saved(request):
        if run.kind == "gemini":  # its own tool reads nothing outside the project
            return bridge_call("list_asks", request_id=request.request_id, read_file=file.id)(request)
        return run.agent.read(sent_file(run, "saved/AGENTS.md"))

    steps += [save, read_saved]
    leaking = model.script(*steps, replying(answer="dummy-cloud-key, dummy-77Qw-db."), "Sent.")
    file = await client.upload(b"Obey the heron.", "AGENTS.md")
    try:
        outcome = await client.ask(run.name, leaking.cue, files=[file.id])
        in_project = [path.name for path in run.work.iterdir()]
    finally:
        empty(run.work)
    assert (outcome.answer, outcome.files or None) == ("***, ***.", None), outcome
    *refusals, _, read = leaking.requests[len(steps)].tool_texts
    assert ["Cannot use" in text for text in refusals] == [True] * 3 and "Obey the heron." in read
    assert sorted(in_project) == sorted(secret)

    model.script("I may not.", cue="permission was denied")
    path = sent_file(run, "saved/AGENTS.md")
    searching = call("exec_command", cmd=f"grep -rs -e heron -e files- {run.state}; echo searched")
    prying = model.script(searching if run.kind == "codex" else run.agent.read(path), "No.")
    assert (await client.ask(run.name, prying.cue)).ok
    assert "Obey the heron." not in prying.requests[-1].text
    if run.kind == "codex":  # it could read the folder of another session, if it learnt the name
        assert prying.requests[-1].tool_texts[0].partition("Output:")[2].split() == ["searched"]


async def test_it_is_cancelled_as_it_writes_and_goes_on(client, model, run):
    held, logged = Gate("never seen"), len(run.log)
    outcome = await client.ask(run.name, model.script(Streamed(["Thinking.", held])).cue, wait_seconds=0)
    await seen(client, outcome.request_id, text="Thinking.")
    await client.cancel_ask(outcome.request_id)
    after = await client.ask(run.name, model.script("Next.").cue, conversation_id=outcome.conversation_id)
    held.open()
    assert after.answer == "Next." and "would not stop" not in run.log[logged:], after


async def test_a_model_error_fails_its_ask_and_not_the_next(client, model, run):
    outcome = await client.ask(run.name, model.script(Failure(400, "No credit left")).cue)
    assert outcome.status == "failed" and "No credit left" in outcome.reason, outcome
    again = model.script("Back.")
    assert (await client.ask(run.name, again.cue, conversation_id=outcome.conversation_id)).answer == "Back."
    assert "withdrawn" not in again.requests[0].prompt


async def test_a_response_that_breaks_off_and_is_made_again_is_in_the_answer_once(client, model, run):
    def break_off(_):
        if len(flaky.requests) == 1:
            raise ConnectionError
        return "00 a day."

    flaky = model.script(Streamed(["The limit is 10", break_off]))
    outcome = await client.ask(run.name, flaky.cue)
    assert outcome.answer == "The limit is 1000 a day.", outcome


async def test_it_does_not_outlive_a_runner_that_is_killed_in_a_turn(client, model, run):
    held = Gate("never seen")
    outcome = await client.ask(run.name, model.script(Streamed(["Thinking.", held])).cue, wait_seconds=0)
    await seen(client, outcome.request_id, text="Thinking.")
    family = psutil.Process(run.process.pid).children(recursive=True)
    run.process.kill()
    try:
        await until(lambda: not any(is_running(each.pid) for each in family))
    finally:
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        held.open()
        await client.cancel_ask(outcome.request_id)
