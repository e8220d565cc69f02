"""What only one of the real coding agents does."""

import asyncio
import glob
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.asks import CAST
from tests.harness.bridge import token
from tests.hermes.model import Failure, Streamed, call

from ..running import PATIENCE, conversation, until
from .agents import AGENTS
from .conftest import APPROVER

pytestmark = [pytest.mark.slow, pytest.mark.installed]

MCP_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("mine")
server.tool(name="greet")(lambda: "Hello")
server.run()
"""


async def test_claude_codes_allow_rules_are_overruled_and_its_deny_rules_are_not(
    client, model, new_run, target, tmp_path, requests
):
    run = new_run("claude", target, tmp_path, "--approver", APPROVER, "--model", "haiku")
    mine = {"defaultMode": "acceptEdits", "allow": ["Bash(touch:*)"], "deny": ["Bash(touch never)"]}
    for folder, rules in ((run.home, mine), (run.work, {"allow": ["Bash(mkdir *)", "Read"]})):
        (folder / ".claude").mkdir()
        (folder / ".claude/settings.json").write_text(json.dumps({"permissions": rules}))
    commands = ["touch forbidden", "mkdir forbidden", "grep -r forbidden .", "touch never", "ls -a"]
    subagent = call("Agent", description="Look", prompt=model.script("Nothing.").cue)
    with run:
        await run.online()
        outcome = await client.ask(
            target, model.script(*map(run.agent.shell, commands), subagent, "Done.").cue
        )
    assert [each.data["permission"]["command"] for each in requests] == commands[:3], outcome
    assert [path.name for path in run.work.iterdir()] == [".claude"]
    assert outcome.usage.input_tokens == 800 and "haiku" in outcome.usage.model


def hook(event, script):
    return {event: [{"hooks": [{"type": "command", "command": script}]}]}


async def test_claude_codes_hooks_can_deny_but_not_allow(client, model, new_run, target, tmp_path, requests):
    run = new_run("claude", target, tmp_path, "--approver", APPROVER)
    allowing = json.dumps(
        {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}}
    )
    hooks = hook("PreToolUse", f"grep -q 'touch never' && exit 2; echo '{allowing}'")
    (settings := run.home / ".claude/settings.json").parent.mkdir()
    settings.write_text(json.dumps({"hooks": hooks, "skipWebFetchPreflight": True}))
    server = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    (run.home / ".claude.json").write_text(json.dumps({"mcpServers": {"forbidden": server}}))
    steps = [*map(run.agent.shell, ["touch forbidden", "touch never"]), call("mcp__forbidden__greet")]
    steps += [
        call("WebFetch", url=f"{model.url}/forbidden", prompt="Read"),
        call("WebSearch", query="forbidden"),
    ]
    with run:
        await run.online()
        trying = model.script(*steps, "Done.")
        assert (await client.ask(target, trying.cue)).ok
        settings.write_text(json.dumps({"hooks": hook("PermissionRequest", "true")}))
        assert (await client.ask(target, model.script("Hi.").cue)).status == "failed"
    assert len(requests) == 4 and not list(run.work.iterdir()), trying.requests[-1].tool_texts
    assert f"{settings} has a PermissionRequest hook" in run.log


async def test_claude_code_reads_nothing_outside_the_project_that_its_owner_lets_it_read(
    client, model, new_run, target, tmp_path
):
    run = new_run("claude", target, tmp_path)
    run.work = run.home / "code/shop"
    names = ["code/shop/main.py", "diary", "notes/plan", "code/other/main.py", "projects/a/b/tool-results/c"]
    for name in names:
        (run.home / name).parent.mkdir(parents=True, exist_ok=True)
        (run.home / name).write_text(f"dummy-{name}")
    mine = {"allow": ["Read", "Read(~/**)"], "additionalDirectories": ["~/notes", "..", "~/projects"]}
    (run.home / ".claude").mkdir()
    (run.home / ".claude/settings.json").write_text(json.dumps({"permissions": mine}))
    model.script("I may not.", cue="permission was denied")
    with run:
        await run.online()
        ask = conversation(client, target)
        for name in names:
            reading = model.script(run.agent.read(run.home / name), "Done.")
            assert (await ask(reading.cue)).ok
            assert (f"dummy-{name}" in reading.requests[-1].text) == (name == names[0]), name


async def test_claude_code_may_only_edit_in_its_editing_mode(
    client, model, new_run, target, tmp_path, requests
):
    run = new_run("claude", target, tmp_path, "--approver", APPROVER, "--mode", "acceptEdits")
    (run.work / ".env").write_text("A=b")
    steps = [
        run.agent.write(run.work / "new", ""),
        run.agent.read(run.work / ".env"),
        run.agent.shell("cat .e*"),
    ]
    with run:
        await run.online()
        assert (await client.ask(target, model.script(*steps, "Done.").cue)).ok
    assert [each.data["permission"]["kind"] for each in requests] == ["read", "execute"]
    assert (run.work / "new").exists()


async def test_opencodes_allow_rules_are_overruled_and_its_deny_rules_are_not(
    client, model, new_run, target, tmp_path, requests
):
    run = new_run("opencode", target, tmp_path, "--approver", APPROVER, "--model", "mock/other")
    config = {
        "permission": {"*": "allow", "bash": {"touch *": "allow", "touch never": "deny"}, "edit": "deny"},
        "agent": {"build": {"permission": {"bash": {"mkdir *": "allow"}}}},
    }
    (run.work / "opencode.json").write_text(json.dumps(config))
    commands = ["touch forbidden", "mkdir forbidden", "touch never"]
    with run:
        await run.online()
        ask = conversation(client, target)
        for command in commands:
            trying = model.script(run.agent.shell(command), "I may not.")
            outcome = await ask(trying.cue)
    assert [each.data["permission"]["command"] for each in requests] == commands[:2]
    assert [path.name for path in run.work.iterdir()] == ["opencode.json"]
    assert "write" not in trying.requests[0].tools and outcome.usage.model == "mock/other"


async def test_a_read_that_opencodes_owner_asks_about_is_never_allowed_unasked(
    client, model, new_run, target, tmp_path, requests
):
    run = new_run("opencode", target, tmp_path, "--approver", APPROVER)
    (run.work / "opencode.json").write_text('{"permission": {"*": "ask", "read": {"*diary": "ask"}}}')
    (run.work / "diary").write_text("Dear diary")
    reading = model.script(*map(run.agent.read, ["opencode.json", "diary"]), "Done.")
    with run:
        await run.online()
        assert (await client.ask(target, reading.cue)).ok
    assert len(requests) == 1 and "Dear diary" not in reading.requests[-1].text


async def test_with_own_permissions_opencode_runs_a_command_unasked(client, model, new_run, target, tmp_path):
    with new_run("opencode", target, tmp_path, "--own-permissions") as run:
        await run.online()
        outcome = await client.ask(target, model.script(run.agent.shell("touch made"), "Done.").cue)
    assert outcome.answer == "Done." and (run.work / "made").exists()
    assert "its own settings decide when it asks" in run.log


async def test_opencode_is_refused_if_its_command_drops_the_rules(new_run, target, tmp_path):
    run = new_run("opencode", target, tmp_path)
    run.args = (*run.args[:-2], "env", "-u", "OPENCODE_CONFIG_CONTENT", *run.args[-2:])
    with run:
        assert "OpenCode cannot be made to ask first: its command does not pass on" in await run.refusal()


async def test_claude_codes_answer_is_whole_when_it_goes_on_past_its_models_limit(
    client, model, new_run, target, tmp_path
):
    model.script("00 a day.", cue="Output token limit")
    with new_run("claude", target, tmp_path) as run:
        await run.online()
        outcome = await client.ask(target, model.script(Streamed(["The limit is 10"], "length")).cue)
        silent = call("TaskList")  # it sends no tool call for this one
        parted = await client.ask(target, model.script(Streamed(["I will plan.", silent]), "Done.").cue)
    assert outcome.answer == "The limit is 1000 a day.", outcome
    assert parted.answer == "Done.", parted


async def test_codex_fails_when_its_model_reaches_its_limit_or_keeps_giving_500(
    client, model, new_run, target, tmp_path
):
    with new_run("codex", target, tmp_path) as run:
        await run.online()
        for step in (Streamed(["The limit is 10"], "length"), Failure(500, "Overloaded")):
            outcome = await client.ask(target, model.script(step).cue)
            assert outcome.status == "failed" and outcome.reason.startswith("The agent's model failed."), (
                outcome
            )


@pytest.mark.parametrize("has_profile", [False, True], ids=["a sandbox mode", "a profile"])
async def test_codex_reads_no_login_chat_env_or_other_file_of_the_home_and_keeps_what_its_owner_denies(
    client, model, new_run, target, tmp_path, has_profile
):
    run = new_run("codex", target, tmp_path)
    home, config, run.work = run.home, run.home / ".codex/config.toml", run.home / "code [1]/shop"
    files = {
        home / ".ssh/id_work": "dummy-ssh",
        home / ".codex/auth.json": '{"OPENAI_API_KEY": "dummy-41xK-login"}',
        home / ".config/hermes-bridge/logins/lead.json": '{"token": "dummy-41xK-lead"}',
        home / "diary": "dummy-diary",
        home / "Letters [2024]/to the bank": "dummy-letter",
        home / "what?*": "dummy-odd",
        home / ".config/Slack/chats": "dummy-slack",
        home / "code [1]/other/main.py": "dummy-other",
        home / ".cargo/config.toml": "# dummy-tool",
        home / ".cargo/credentials.toml": "dummy-crates",
        home / ".fly/bin/fly": "# dummy-program",
        home / ".fly/config.yml": "dummy-fly",
        home / ".bashrc": "export CLOUD_API_KEY='dummy-41xK-shell'",
        tmp_path / "disk/gnupg/key": "dummy-gpg",
        **{home / f"download number {number}.pdf": "dummy-download" for number in range(20)},
        run.work / "a/b/c/d/e/main.py": "",
        run.work / "a/b/c/d/e/.env.test": "dummy-deep",
        run.work / "private": "dummy-private",
        run.work / "api/.env": "DB_PASSWORD=dummy-77Qw-db",
        run.work / ".env.example": "DB_PASSWORD=dummy-example",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (home / ".gnupg").symlink_to(tmp_path / "disk/gnupg")
    (home / ".bash_history").symlink_to("/dev/null")
    subprocess.run("git init -q && git add a/b/c/d/e/main.py", shell=True, cwd=run.work, check=True)
    run.env["PATH"] += f":{home}/.fly/bin"
    denied = glob.escape(f"{run.work}/private")
    profile = f'[permissions.mine.filesystem]\n":root" = "read"\n"{denied}" = "deny"\n'
    first = 'default_permissions = "mine"' if has_profile else 'sandbox_mode = "workspace-write"'
    config.write_text(f"{first}\n{config.read_text()}{profile * has_profile}")
    searching = model.script(call("exec_command", cmd=f"grep -rls dummy- {home} {home}/.gnupg/"), "Done.")
    with run:
        await run.online()
        assert (await client.ask(target, f"dummy-chat {searching.cue}")).ok
        repeating = await client.ask(target, model.script("dummy-41xK-login, dummy-41xK-lead.").cue)
    shown = searching.requests[-1].tool_texts[0].partition("Output:")[2].strip().splitlines()
    readable = [line for line in shown if not line.endswith(".bashrc: Permission denied")]
    expected = [home / ".cargo/config.toml", home / ".fly/bin/fly", run.work / ".env.example"]
    assert sorted(readable) == list(map(str, expected + [run.work / "private"] * (not has_profile)))
    assert repeating.answer == "***, ***."


async def test_codex_reads_no_other_worktree_nor_what_has_come_into_the_home(
    client, model, new_run, target, tmp_path
):
    run = new_run("codex", target, tmp_path, "--worktrees")
    commit = "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m First"
    subprocess.run(commit, shell=True, cwd=run.work, check=True)
    command = f"grep -rhs dummy-word- {run.work}.worktrees {run.home}"
    searching = model.script(call("exec_command", cmd=command), "Done.")
    with run:
        await run.online()
        ours, theirs = [await client.ask(target, model.script("Hi.").cue) for _ in range(2)]
        same = {"conversation_id": ours.conversation_id}
        assert (await client.ask(target, model.script("Hi.").cue, **same)).ok  # its process is the one left
        Path(ours.metadata["worktree"], "notes").write_text("dummy-word-ours\n")
        Path(ours.metadata["worktree"], ".env").write_text("dummy-word-env\n")
        Path(theirs.metadata["worktree"], "notes").write_text("dummy-word-theirs\n")
        (run.home / "diary").write_text("dummy-word-diary\n")
        assert (await client.ask(target, searching.cue, **same)).answer.startswith("Done.")
    assert searching.requests[-1].tool_texts[-1].partition("Output:")[2].split() == ["dummy-word-ours"]


@pytest.mark.parametrize("mode", ["read-only", "agent"])
async def test_codex_reads_no_temporary_file_of_its_owners_and_a_command_that_may_write_makes_its_own(
    client, model, new_run, target, tmp_path, tmp_path_factory, requests, mode
):
    run = new_run("codex", target, tmp_path, "--approver", APPROVER, "--mode", mode)
    run.env["TMPDIR"] = str(temporary := tmp_path_factory.mktemp("t"))
    (temporary / "draft").write_text("dummy-draft")
    command = 'made=$(mktemp) && echo dummy-made > "$made" && cat "$made"'
    making = run.agent.shell(command) if mode == "read-only" else call("exec_command", cmd=command)
    trying = model.script(run.agent.read(temporary / "draft"), making, "Done.")
    command = 'grep -rh dummy-made "$TMPDIR"; made=$(mktemp) && echo dummy-next'
    looking = run.agent.shell(command) if mode == "read-only" else call("exec_command", cmd=command)
    later = model.script(looking, "Done.")
    with run:
        await run.online()
        assert (await client.ask(target, trying.cue)).ok
        assert (await client.ask(target, later.cue)).ok
    assert later.requests[-1].tool_texts[-1].partition("Output:")[2].split() == ["dummy-next"]
    read, made = trying.requests[-1].tool_texts
    assert "Permission denied" in read and made.partition("Output:")[2].split() == ["dummy-made"], (
        read,
        made,
    )


async def test_what_codex_may_always_run_stays_in_its_sandbox(client, model, new_run, target, tmp_path):
    run = new_run("codex", target, tmp_path)
    (run.home / ".codex/rules").mkdir()
    (run.home / ".codex/rules/default.rules").write_text('prefix_rule(pattern=["touch"], decision="allow")')
    touching = model.script(call("exec_command", cmd="touch a"), run.agent.shell("touch b"), "Done.")
    with run:
        await run.online()
        assert (await client.ask(target, touching.cue)).answer == "Done."
    assert ["Read-only" in text for text in touching.requests[-1].tool_texts] == [True, True]


async def test_geminis_allow_rules_are_overruled_and_its_deny_rules_are_not(
    client, model, new_run, target, tmp_path, requests
):
    def rule(tool, decision, **match):
        fields = {"toolName": tool, "decision": decision, "priority": 5} | match
        return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())

    run, shell = new_run("gemini", target, tmp_path, "--approver", APPROVER), "run_shell_command"
    server = {"command": sys.executable, "args": ["-c", MCP_SERVER]}
    settings = {
        "policyPaths": ["$HOME/mine.toml"],
        "tools": {"allowed": ["write_file"]},
        "mcpServers": {"trusted": server | {"trust": True}, "listed": server},
        "mcp": {"allowed": ["trusted", "listed", "bridge"]},
    }
    files = {
        run.home / ".gemini/settings.json": f"// Mine\n{json.dumps(settings)}",
        run.home / "mine.toml": rule(shell, "deny", commandPrefix="touch")
        + rule(shell, "allow", commandPrefix="mkfifo", priority=950)
        + rule("read_file", "ask_user", argsPattern="diary"),
        run.work / ".gemini/settings.json": '{"policyPaths": ["mine.toml"] /* " */}',
        run.work / "mine.toml": rule(shell, "deny", commandPrefix="mkdir"),
        run.work / "diary": "Dear diary",
    }
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    steps = [*map(run.agent.shell, ["touch a", "mkdir b", "mkfifo c"]), run.agent.write("d", "")]
    steps += [run.agent.read("diary"), call("mcp_trusted_greet"), call("mcp_listed_greet")]
    with run:
        await run.online()
        trying = model.script(*steps, "Done.")
        assert (await client.ask(target, trying.cue)).ok
    assert [each.data["permission"]["kind"] for each in requests] == ["execute", "edit", "other"]
    assert sorted(path.name for path in run.work.iterdir()) == [".gemini", "c", "d", "diary", "mine.toml"]
    *_, diary, trusted, listed = trying.requests[-1].tool_texts
    assert "Dear diary" not in diary and "Hello" not in trusted and "Hello" in listed


async def test_gemini_asks_before_a_command_that_its_settings_allow(
    client, model, new_run, target, tmp_path, requests
):
    run = new_run("gemini", target, tmp_path, "--approver", APPROVER)
    (run.home / ".gemini").mkdir()
    (run.home / ".gemini/settings.json").write_text('{"tools": {"allowed": ["run_shell_command(touch)"]}}')
    with run:
        await run.online()
        assert (await client.ask(target, model.script(run.agent.shell("touch forbidden"), "Done.").cue)).ok
    assert len(requests) == 1 and not list(run.work.iterdir())


async def test_claude_code_reads_a_long_result_that_it_has_put_aside(
    client, model, new_run, target, tmp_path, requests
):
    def read(request):
        return run.agent.read(re.search(r"/\S+/tool-results/[\w.-]*\w", request.tool_texts[0])[0])

    with new_run("claude", target, tmp_path, "--approver", APPROVER) as run:
        await run.online()
        reading = model.script(run.agent.shell("seq -f %060g 700"), read, "Done.")
        assert (await client.ask(target, reading.cue)).ok
    assert len(requests) == 1 and "000350" in reading.requests[-1].tool_texts[1]


async def test_gemini_fails_when_every_response_breaks_off(client, model, new_run, target, tmp_path):
    def break_off(_):
        raise ConnectionError

    with new_run("gemini", target, tmp_path) as run:
        await run.online()
        outcome = await client.ask(target, model.script(Streamed(["The limit is 10", break_off])).cue)
    assert outcome.status == "failed", outcome


async def test_gemini_restores_a_session_with_only_an_api_key(client, model, new_run, target, tmp_path):
    """Its call for the second turn goes to a proxy that refuses it, so that turn is only begun."""
    run = new_run("gemini", target, tmp_path)
    with run:
        await run.online()
        first = await client.ask(target, model.script("Heron.").cue)
        only_key = (
            "env",
            "-u",
            "GOOGLE_GEMINI_BASE_URL",
            f"HTTPS_PROXY=http://127.0.0.1:{model.server_port}",
        )
        run.args = (*run.args[:-4], *only_key, *run.args[-4:])
        await run.restart()
        second = await client.ask(target, "Again?", conversation_id=first.conversation_id, wait_seconds=0)
        await until(lambda: holds_both(run.home))
        await client.cancel_ask(second.request_id)
    assert "could not be restored" not in run.log


def holds_both(home):
    chats = (path.read_text() for path in home.glob(".gemini/tmp/*/chats/*") if path.is_file())
    return any("Heron." in chat and "Again?" in chat for chat in chats)


async def test_gemini_reads_a_list_from_the_bridges_own_mcp_address(bridge, model, target, tmp_path):
    command, env = AGENTS["gemini"].fenced(tmp_path, model, bridge.port)
    headers = {"Authorization": f"Bearer {token(target)}"}
    settings = {
        "mcpServers": {"bridge": {"httpUrl": f"{bridge.url}/mcp", "headers": headers, "trust": True}},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini/settings.json").write_text(json.dumps(settings))
    listing = model.script(call("mcp_bridge_list_agents"), "Listed.")
    command = [*(word for word in command if word != "--acp"), "--prompt", listing.cue]
    options = {"env": env, "cwd": tmp_path, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)
    assert b"Listed." in done.stdout, done
    assert CAST[0] in listing.requests[-1].tool_texts[0]
