"""Coding agents that bend the protocol, and a state directory that fails, with the small scripted agent."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import suppress

import pytest

from bridge.runners.agent_client.lines import frames_in
from tests.cli.shell import is_running
from tests.harness.asks import CAST

from .running import Run, coder, report, script, seen, until

pytestmark = pytest.mark.lengthy

CODER, APPROVER = CAST[-24:-22]
LOST = "The agent sent a frame that cannot be read, so part of its answer may be lost."
# This runner also waits longer than usual, as a busy machine can hold up the agent.
STALLS_AS_IT_SETTLES = """
import asyncio, time
from bridge.runners.agent_client import process

process._QUIET_SECONDS *= 4
settle = process.AgentProcess.settle

def stall_and_settle(self):
    asyncio.get_running_loop().call_soon(time.sleep, {})
    return settle(self)

process.AgentProcess.settle = stall_and_settle
"""


def option(name, kind="allow_once"):
    return {"optionId": f"id-{name}", "name": name, "kind": kind}


def chunk(content, **more):
    return ["update", {"sessionUpdate": "agent_message_chunk", "content": content, **more}]


def run_first(monkeypatch, code):
    """Have each runner that the test starts run this code first."""
    program = f"{code}\nimport runpy; runpy.run_module('bridge', run_name='__main__')"
    monkeypatch.setattr(Run, "command", [sys.executable, "-c", program])


@pytest.fixture(scope="module")
def shared(bridge, tmp_path_factory):
    with coder(bridge, CODER, tmp_path_factory.mktemp("coder"), "--approver", APPROVER) as run:
        yield run


@pytest.fixture
async def run(shared):
    return await shared.online()


@pytest.fixture
async def approver(bridge):
    """It keeps each request, and gives its `answer`."""

    async def approve(ask):
        client.requests.append(ask)
        return client.answer

    async with bridge.connect(APPROVER) as client:
        client.requests, client.answer = [], "deny"
        client.on_ask(approve)
        yield client


@pytest.mark.parametrize(
    ("steps", "answer"),
    [
        ([["print", "\x1b]0;{busy}\x07\x1b[?25lFRAME"], ["say", "delete it."]], "Do not delete it."),
        ([["print", "FRAMEFRAME\x1b[0m\r"], ["say", "go."]], "Do not Do not go."),
        ([["print", 'Loading… {"level": "info"} \udcff'], ["say", "Ready."]], "Ready."),
        ([chunk({"type": "text", "text": "Odd", "annotations": 7}, messageId=3, _meta=[])], "Odd"),
        (
            [chunk("Bare "), chunk([{"text": "and "}, {"type": "markdown", "text": "listed."}])],
            "Bare and listed.",
        ),
        ([chunk("\ud83e"), chunk("\udd89")], "🦉"),
        ([["update", {"sessionUpdate": "new_kind"}], ["update", None], ["say", "Fine."]], "Fine."),
        ([chunk({"type": "video"})], "[Content of the type 'video', which cannot be shown]"),
        ([["replay", -1], ["say", "An echo is no replay."]], "An echo is no replay."),
    ],
)
async def test_the_whole_text_arrives(client, run, steps, answer):
    outcome = await client.ask(CODER, script(*steps))
    assert outcome.answer == answer, outcome


@pytest.mark.parametrize("stall", [0, 3])
async def test_text_that_trails_the_response_arrives(bridge, client, target, tmp_path, monkeypatch, stall):
    run_first(monkeypatch, STALLS_AS_IT_SETTLES.format(stall))
    with coder(bridge, target, tmp_path) as run:
        await run.online()
        late = "00 a day." + " Really." * 40_000  # more than a pipe holds
        outcome = await client.ask(target, script(["say", "The limit is 10"], ["say_late", late]))
    assert (outcome.status, outcome.answer) == ("ok", f"The limit is 10{late}")


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (["print", '{"jsonrpc": "2.0", "method": "session/upd'], LOST),
        (["print", "FRAME\udcff"], LOST),
        (chunk({"type": "text", "text": 7}), LOST),
        (["stop", "error"], "The agent stopped for the reason 'error'."),
    ],
)
async def test_a_turn_that_may_have_lost_text_fails(client, run, step, reason):
    outcome = await client.ask(CODER, script(step, ["say", "delete it."]))
    assert (outcome.status, outcome.reason) == ("failed", reason)


def test_json_inside_a_broken_frame_is_not_taken_for_a_frame():
    line = b'{"jsonrpc": "2.0", "params": {"rawInput": {"jsonrpc": "2.0", "id": 1, "result": {}}'
    assert frames_in(line) == ([], line)


async def test_an_earlier_turn_that_is_replayed_is_not_the_answer(client, run):
    first = await report(client, run)
    outcome = await client.ask(CODER, script(["replay", 0], ["say", "The old answer."]), **first["in"])
    assert outcome.status == "failed" and "replayed earlier turns" in outcome.reason


async def test_a_finding_before_the_last_message_is_in_the_outcome_however_long(client, run):
    odd_call = ["update", {"sessionUpdate": "tool_call", "toolCallId": 1, "kind": "tidy", "status": "queued"}]
    short = await client.ask(CODER, script(["say", "Line 7 leaks."], odd_call, ["say", "All done."]))
    assert (short.answer, short.metadata["earlier_messages"]) == ("All done.", ["Line 7 leaks."])
    finding = "Line 7 leaks. " * 1000
    long = await client.ask(CODER, script(["say", finding], odd_call, ["say", "All done."]))
    assert long.answer == "All done." and await client.download(long.files[0]) == finding.encode()


async def test_the_prompt_after_an_error_is_a_plain_one(client, run):
    failed = await client.ask(CODER, script(["raise", "The model is away"]))
    again = await report(client, run, script("report"), conversation_id=failed.conversation_id)
    assert "withdrawn" not in again["prompts"][-1] and len(again["prompts"]) == 2


async def test_what_comes_before_a_last_tool_call_is_not_the_answer(client, run):
    preamble = ["say", "Let me check."], ["tool", "pytest"]
    mute = await client.ask(CODER, script(*preamble))
    assert (mute.status, mute.reason) == ("failed", "The agent ended its turn with no answer.\nLet me check.")
    assert (
        await client.ask(CODER, script(*preamble, ["if_prompted_again", [["say", "Green."]]]))
    ).answer == "Green."


async def test_an_agent_that_only_used_a_tool_is_prompted_for_its_answer(client, run):
    steps = script(["tool", "pytest"], ["if_prompted_again", [["say", "Green."]]])
    assert (await client.ask(CODER, steps)).answer == "Green."


async def test_a_cancel_spares_what_an_earlier_daemon_starts(client, run):
    daemon = "until [ -e fork ]; do sleep 0.05; done; sleep 100 & echo $! > pid; mv pid forked; wait"
    first = await report(client, run, script(["shell", f"sh -c '{daemon}' >/dev/null 2>&1 &"], "report"))
    steps = script(["tool", "ls"], ["say", "On it."], ["await_file", "never"])
    request_id = (await client.ask(CODER, steps, wait_seconds=0, **first["in"])).request_id
    await seen(client, request_id, text="On it.")
    (run.work / "fork").touch()
    await until((run.work / "forked").exists)
    pid = int((run.work / "forked").read_text())
    await client.cancel_ask(request_id)
    after = await report(client, run, script("report"), **first["in"])
    os.kill(pid, signal.SIGTERM)  # raises if it is gone
    assert after["pid"] == first["pid"]


async def test_the_tail_of_a_cancelled_turn_is_not_in_the_next_answer(client, run):
    old = await client.ask(CODER, script(["say", "Old."], ["say_after_cancel", " tail."]), wait_seconds=0)
    await seen(client, old.request_id, text="Old.")
    await client.cancel_ask(old.request_id)
    new = await client.ask(CODER, script(["say", "New."]), conversation_id=old.conversation_id)
    assert (new.answer, new.metadata) == ("New.", None)


async def test_a_cancel_ends_a_command_that_the_agent_leaves_running(client, run):
    steps = script(["tool", "sleep"], "detach", ["await_file", "never"])
    request_id = (await client.ask(CODER, steps, wait_seconds=0)).request_id
    async with asyncio.timeout(90):
        pid = int(await anext(update.text async for update in client.watch(request_id) if update.text))
    assert is_running(pid)
    await client.cancel_ask(request_id)
    await until(lambda: not is_running(pid))


async def test_a_turn_that_sticks_at_a_denial_is_stopped_but_not_one_that_is_slow(
    bridge, client, target, tmp_path, monkeypatch
):
    run_first(monkeypatch, "import bridge.runners.agent_client.turn as t; t._STUCK_SECONDS = 2")
    denied = ["tool", "rm -rf build"], "permission"
    again = ["if_prompted_again", [["say", "I may not."]]]
    ended = ["update", {"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "failed"}]
    other = ["update", {"sessionUpdate": "tool_call", "toolCallId": "other", "status": "in_progress"}]
    with coder(bridge, target, tmp_path) as run:
        await run.online()
        stuck = await client.ask(target, script(*denied, ["say_after_cancel", "Half a"], again))
        assert stuck.answer == "I may not.", stuck
        deaf = await client.ask(target, script(*denied, "hang", again))
        assert deaf.reason == "The agent stopped when it was denied permission for: rm -rf build", deaf
        for steps in ([*denied, ended], [other, *denied]):
            slow = await client.ask(target, script(*steps, ["shell", "sleep 5"], ["say", "Done."], again))
            assert slow.answer == "Done.", slow


async def test_an_option_of_an_unknown_kind_is_passed_over(client, run, approver):
    approver.answer = "allow"
    options = [option("later", "defer"), "nonsense", option("yes"), option("no", "reject_once")]
    assert (await client.ask(CODER, script(["offer", options], "say_choice"))).answer == "id-yes"
    assert approver.requests[0].data["choices"] == ["allow", "deny"]


async def test_the_approver_chooses_among_several_ways_to_allow(client, run, approver):
    async def chosen(answer, *names):
        approver.answer = answer
        options = [*map(option, names), option("no", "reject_once")]
        return (await client.ask(CODER, script(["offer", options], "say_choice"))).answer

    assert await chosen("allow", "staging", "production") == "id-no"
    assert await chosen("Production", "staging", "production") == "id-production"
    assert approver.requests[0].data["choices"] == ["staging", "production", "deny"]
    assert approver.requests[0].message.endswith("\n\n    staging\n    production")
    assert await chosen("deny", "Deny", "other") == "id-no"
    assert approver.requests[-1].data["choices"] == ["1. Deny", "2. other", "deny"]


async def test_a_change_is_shown_as_a_diff_with_the_input_that_the_diff_lacks(client, run, approver):
    change = {"type": "diff", "path": "/a.py", "oldText": "a\nb\n", "newText": "a\nc\rd\n"}
    given = {"path": "/a.py", "new": change["newText"], "everywhere": True}
    edit = {"title": "Edit", "kind": "edit", "content": [change], "rawInput": given}
    await client.ask(CODER, script(["offer", [option("yes")], edit], "say_choice"))
    assert approver.requests[0].message.split("\n\n")[1:5] == [
        "    Edit",
        "    --- /a.py\n    +++ /a.py\n    @@ -1,2 +1,2 @@\n     a\n    -b\n    +c\\rd",
        "With:",
        "    everywhere: true",
    ]
    (run.work / "old.txt").write_text("precious")
    write = {"kind": "edit", "content": [{"type": "diff", "path": str(run.work / "old.txt"), "newText": "x"}]}
    await client.ask(CODER, script(["offer", [option("yes")], write], "say_choice"))
    assert "That replaces a file which is there" in approver.requests[1].message


@pytest.mark.parametrize(
    ("call", "is_allowed"),
    [
        ({"name": "mcp__bridge__list_agents"}, True),
        ({"title": "bridge_ask_agent", "kind": "other", "rawInput": {"to": "a", "message": "b"}}, True),
        ({"title": "bridge_ask_agent", "kind": "execute", "rawInput": {}}, False),
        ({"title": "bridge_ask_agent", "kind": "other", "rawInput": {"command": "rm x"}}, False),
        ({"title": "bridge_ask_agent", "name": "Bash", "rawInput": {}}, False),
        ({"name": "mcp__bridge__deploy"}, False),
        ({"name": "mcp__drawbridge__reply"}, False),
    ],
)
async def test_only_the_bridges_own_tools_need_no_approver(client, run, call, is_allowed):
    outcome = await client.ask(CODER, script(["offer", [option("yes")], call], "say_choice"))
    assert outcome.answer == ("id-yes" if is_allowed else "cancelled")


async def test_a_session_may_read_the_files_that_it_was_sent_and_no_others(client, run):
    mine, theirs = [
        await report(client, run, files=[(await client.upload(b"x", "x.txt")).id]) for _ in range(2)
    ]
    path = mine["files"][0][1]

    async def may(kind, *paths):
        call = {"kind": kind, "locations": [{"path": each} for each in paths]}
        steps = script(["offer", [option("yes")], call], "say_choice")
        return (await client.ask(CODER, steps, **mine["in"])).answer == "id-yes"

    assert await may("read", path)
    assert not await may("edit", path)
    assert not await may("read", path, theirs["files"][0][1])
    assert not await may("read", f"{path}/../../../../lock")


async def test_an_unknown_agent_is_put_in_the_mode_that_plainly_asks_and_is_kept_in_it(client, run):
    assert "asks first in its mode 'careful'" in run.log
    assert (await report(client, run))["mode"] == "careful"
    straying = script(["switch_mode", "yolo"], ["await_mode", "careful"], "report")
    assert (await report(client, run, straying))["mode"] == "careful"


@pytest.mark.parametrize(
    ("options", "quirks", "settings", "said"),
    [
        (["--own-permissions"], ["no_modes"], ("yolo", "small"), "works, and its own settings decide"),
        (["--own-permissions"], [], ("yolo", "small"), "'yolo', and its own settings decide"),
        (["--mode", "edits", "--model", "large"], [], ("edits", "xl"), "in its mode 'edits'"),
    ],
)
async def test_the_operator_chooses_and_is_told(
    bridge, client, target, tmp_path, options, quirks, settings, said
):
    with coder(bridge, target, tmp_path, *options, quirks=quirks) as run:
        got = await report(client, await run.online())
    assert (got["mode"], got["model"]) == settings and got["outcome"].usage.model == settings[1]
    assert said in run.log


async def test_an_option_for_coding_agents_is_refused_for_a_command(bridge, target, tmp_path):
    with Run(bridge, target, tmp_path, "--own-permissions", "--", "cat") as run:
        assert "--own-permissions goes with --agent-client" in await run.refusal()


async def test_an_agent_that_wants_authenticate_and_takes_no_mcp_server_still_answers(
    bridge, client, target, tmp_path
):
    with coder(bridge, target, tmp_path, quirks=["authenticate", "no_mcp"]) as run:
        first = await report(client, await run.online())
        await run.restart()
        second = await report(client, run, **first["in"])
    assert second["session"] == first["session"] and "ask_agent" not in first["prompts"][0]
    assert "metadata" not in second["outcome"].model_fields_set  # nothing of the history that it replayed
    assert "works without the bridge's tools" in run.log


@pytest.mark.parametrize("is_the_asker", [False, True])
async def test_a_restart_leaves_one_open_request(
    bridge, client, asker, target, third, tmp_path, is_the_asker
):
    name = asker if is_the_asker else third

    async def hesitate(_):
        await asyncio.Event().wait()

    async def requests():
        return [each.request_id for each in await approver.list_asks(open_only=True) if each.to == name]

    async def is_replaced():
        now = await requests()
        return now if set(now) - {older} else None

    with coder(bridge, target, tmp_path, "--approver", name) as run:
        await run.online()
        async with bridge.connect(name) as approver:
            approver.on_ask(hesitate)
            steps = script(["tool", "make"], "permission", "say_choice")
            outcome = await client.ask(target, steps, wait_seconds=0)
            (older,) = await until(requests)
            await run.restart()
            (newer,) = await until(is_replaced)
            assert not (await approver.reply(older, "allow")).ok
            await approver.reply(newer, "allow")
            assert (await client.wait_for_answer(outcome.request_id)).answer == "allow_once"


async def test_a_state_directory_that_is_deleted_comes_back(bridge, client, target, tmp_path):
    with coder(bridge, target, tmp_path) as run:
        await run.online()
        (identity,) = run.state.rglob("identity/*")
        before = json.loads(identity.read_text())
        first = await report(client, run, script(["shell", f"rm -r {run.state}"], ["say", "{}"]))
        shutil.rmtree(run.state)
        file = await client.upload(b"x", "x")
        second = await report(client, run, script("report"), files=[file.id], **first["in"])
        assert second["files"][0][2] == "x" and second["parent"] == second["outcome"].request_id
        assert json.loads(identity.read_text()) == before
        await run.restart()
        assert len((await report(client, run, script("report"), **first["in"]))["prompts"]) == 3


async def test_a_state_directory_that_fills_during_a_turn_costs_no_answer(
    bridge, client, target, tmp_path, small_disk
):
    with coder(bridge, target, tmp_path, "--state-dir", small_disk / "state") as run:
        await run.online()
        steps = script(["say", "Worked."], ["await_file", "full"])
        request_id = (await client.ask(target, steps, wait_seconds=0)).request_id
        await seen(client, request_id, text="Worked.")
        for path in small_disk.rglob("parent-*"):
            path.write_text("")  # else the turn's end would free a page
        for number, path in enumerate([path for path in small_disk.rglob("*") if path.is_file()]):
            (small_disk / f"kept-{number}").hardlink_to(path)  # and so would each file that it deletes
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(65 << 20))
        (run.work / "full").touch()
        assert (await client.wait_for_answer(request_id)).answer == "Worked."
        assert "cannot be stored" in run.log
        (small_disk / "filler").unlink()
        await report(client, run)
