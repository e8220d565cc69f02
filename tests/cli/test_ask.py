"""`ask`, and the small commands around it."""

import asyncio
import json
import re
import signal
from contextlib import asynccontextmanager
from subprocess import PIPE

import pytest

from bridge import AskFailed
from bridge.client.transports import acp_url
from tests.harness.bridge import COMMAND, environment, eventually, token
from tests.harness.ports import free_port

from .shell import login, on_terminal, started

ACTIVE = "one\x1b]0;title\x07\x1b[2J\rtwo\x9b\u202e"


@asynccontextmanager
async def answering(bridge, name, handler):
    async with bridge.connect(name) as client:
        client.on_ask(lambda ask: handler(client, ask))
        yield client


async def echo(client, ask):
    return ask.message


async def inquire(client, ask):
    ask.progress("thinking")
    return f"To {(await client.ask(ask.sender, 'Where to?')).answer}."


@pytest.mark.lengthy
async def test_piped_answer_is_exactly_what_the_agent_said(bridge, asker, target):
    message = f"\ufeff {ACTIVE}\r\n\x00🦉\n\n{'é' * 200_000}".encode()
    async with answering(bridge, target, echo):
        done = await bridge.cli("ask", target, "-", name=asker, stdin=message, fresh=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, message, b"")


@pytest.mark.lengthy
async def test_answer_cannot_drive_a_terminal(bridge, asker, target):
    async with answering(bridge, target, echo):
        with on_terminal("ask", target, ACTIVE, **login(bridge, asker)) as (command, _):
            assert await command.exit_status() == 0
            await command.says("--conversation c-")
            assert r"one\x1b]0;title\x07\x1b[2J\rtwo\x9b\u202e" + "\r\n" in command.out()


@pytest.mark.lengthy
async def test_json_gives_the_conversation_to_continue_and_a_key_never_asks_twice(bridge, asker, target):
    seen = []

    async def count(client, ask):
        seen.append(ask.conversation_id)
        return ACTIVE

    async with answering(bridge, target, count):
        printed = (await bridge.cli("ask", target, "one", "--json", name=asker)).stdout.decode()
        first = json.loads(printed)
        for _ in range(2):
            options = "--conversation", first["conversation_id"], "--idempotency-key", "k"
            assert (await bridge.cli("ask", target, "two", *options, name=asker)).returncode == 0
    assert printed.rstrip().isprintable()
    assert first.keys() == {"ok", "status", "request_id", "conversation_id", "answer"}
    assert first["answer"] == ACTIVE
    assert seen == [first["conversation_id"]] * 2


@pytest.mark.lengthy
async def test_queued_ask_is_listed_answered_and_collected_with_commands_alone(bridge, asker, target):
    offline = await bridge.cli("ask", target, "Hello?", name=asker)
    assert offline.returncode == 1 and re.match(b"agent_offline: .*--queue", offline.stderr)
    pending = await bridge.cli("ask", target, "Hello\nthere?", "--queue", "--wait", "0.1", name=asker)
    assert (pending.returncode, pending.stdout) == (1, b"")
    request_id = re.search(r"hermes-bridge wait (\S+)", pending.stderr.decode())[1]
    listed = (await bridge.cli("asks", "--open", name=target)).stdout.decode().splitlines()
    assert listed[1].split() == [request_id, asker, target, "pending", "Hello", "there?"]
    assert (await bridge.cli("asks", request_id, name=target)).stdout == b"Hello\nthere?"
    assert (await bridge.cli("reply", request_id, "-", name=target, stdin=b"Hello.\n")).returncode == 0
    done = await bridge.cli("wait", request_id, name=asker)
    assert (done.returncode, done.stdout) == (0, b"Hello.\n")
    late = await bridge.cli("cancel", request_id, name=asker)
    assert late.returncode == 1 and b"already ended as ok" in late.stderr
    again = await bridge.cli("reply", request_id, "--error", "No.", name=target)
    assert again.returncode == 1 and b"unknown_request" in again.stderr


@pytest.mark.lengthy
async def test_ask_waits_on_past_the_bridges_own_limit(bridge, target):
    async def slow(client, ask):
        await asyncio.sleep(1.5)
        return "Done."

    async with answering(bridge, target, slow):
        assert (await bridge.cli("ask", target, "Hello?", name="hasty")).stdout == b"Done."


@pytest.mark.lengthy
async def test_ctrl_c_ends_the_wait_and_names_the_ask_that_goes_on(bridge, asker, target):
    asks = []

    async def hold(client, ask):
        asks.append(ask)
        ask.progress("half way")
        await asyncio.Event().wait()

    async with answering(bridge, target, hold):
        with on_terminal("ask", target, "Hello?", **login(bridge, asker)) as (command, _):
            await command.says("... half way")
            command.process.send_signal(signal.SIGINT)
            assert await command.exit_status() == 130
            await command.says(f"hermes-bridge cancel {asks[0].request_id}")
        assert asks[0].open
        assert (await bridge.cli("cancel", asks[0].request_id, name=asker)).returncode == 0
        await eventually(lambda: not asks[0].open)


async def test_question_is_put_to_the_person_at_the_terminal(bridge, asker, target):
    async with answering(bridge, target, inquire):
        with on_terminal("ask", target, "Plan my trip.", **login(bridge, asker)) as (command, type_in):
            await command.says(f"{target} asks: Where to?")
            type_in("Lyon\n")
            await command.says("To Lyon.")
            assert await command.exit_status() == 0


async def test_permission_request_shows_its_choices_in_place_of_its_data(bridge, asker, target):
    async def request(client, ask):
        about = ask.request_id if ask.message == "Mine" else "r-other"
        data = {"permission": {"agent": target, "request_id": about}, "choices": ["allow", "deny"]}
        return f"Got {(await client.ask(ask.sender, 'Run ls?', data=data)).answer}."

    async with answering(bridge, target, request):
        with on_terminal("ask", target, "Mine", **login(bridge, asker)) as (command, type_in):
            await command.says("Choices: allow, deny")
            type_in("allow\n")
            await command.says("Got allow.")
        own, other = [(await bridge.cli("ask", target, text, name=asker)).stderr for text in ("Mine", "Not")]
    assert own.startswith(b"question: Run ls?\n\nChoices: allow, deny\nAnswer it:")
    assert other.startswith(b'question: Run ls?\n\nData:\n{"permission"')


@pytest.mark.lengthy
async def test_question_in_a_script_prints_the_commands_that_carry_on(bridge, asker, target):
    async with answering(bridge, target, inquire):
        asked = await bridge.cli("ask", target, "Plan my trip.", name=asker)
        assert (asked.returncode, asked.stdout) == (1, b"") and b"question: Where to?" in asked.stderr
        reply, wait = re.findall(r"hermes-bridge (.*)", asked.stderr.decode().replace("ANSWER", "Lyon"))
        assert (await bridge.cli(*reply.split(), name=asker)).returncode == 0
        assert (await bridge.cli(*wait.split(), name=asker)).stdout == b"To Lyon."


@pytest.mark.lengthy
async def test_fan_out_prints_every_outcome_and_fails_unless_all_answered(bridge, asker, target, third):
    async def refuse(client, ask):
        raise AskFailed(ACTIVE)

    async with answering(bridge, target, echo), answering(bridge, third, refuse) as other:
        mixed = await bridge.cli("ask", target, "--also", third, "Hello?", name=asker)
        other.on_ask(lambda ask: echo(other, ask))
        large = b"x" * 500_000  # two of these are more than one result can hold
        both = await bridge.cli("ask", target, "--also", third, "-", "--json", name=asker, stdin=large)
    assert (mixed.returncode, mixed.stdout.decode()) == (1, f"==> {target} <==\nHello?\n")
    assert mixed.stderr.startswith(f"{third}: failed: one\\x1b".encode())
    results = json.loads(both.stdout)["results"]
    assert (
        both.returncode == 0 and [results[name]["answer"].encode() for name in (target, third)] == [large] * 2
    )


@pytest.mark.lengthy
async def test_agents_shows_who_is_online_and_a_command_is_not(bridge, asker, target):
    async with bridge.connect(target, instance="one"):
        table = (await bridge.cli("agents", name=asker)).stdout.decode()
        listed = json.loads((await bridge.cli("agents", "--json")).stdout)
    assert re.search(rf"^{target} +online +one$", table, re.MULTILINE)
    assert re.search(rf"^{asker} +offline +-$", table, re.MULTILINE)
    released = {"name": target, "online": True, "description": "", "instances": ["one"]}
    assert any(released.items() <= agent.items() for agent in listed)


async def test_events_follows_a_pattern_until_it_is_interrupted(bridge, asker, target):
    with (
        started("events", "deploy.*", **login(bridge, asker)) as plain,
        started("events", "deploy.*", "--json", **login(bridge, asker)) as lines,
    ):
        for command in (plain, lines):
            await command.says("Following")
        async with bridge.connect(target, instance="one") as client:
            await client.publish("build.finished", "no")
            await client.publish("deploy.finished", ACTIVE)
        for command in (plain, lines):
            await command.says("deploy.finished")
            command.process.send_signal(signal.SIGINT)
            assert await command.exit_status() == 0
            assert command.out().rstrip("\n").isprintable()
        assert f" deploy.finished {target}@one " in plain.out()
        event = json.loads(lines.out())
    assert event.items() >= {"topic": "deploy.finished", "from": f"{target}@one", "data": ACTIVE}.items()


@pytest.mark.parametrize(
    ("args", "stdin", "cause"),
    [
        (["ask", "nobody", "Hello?"], b"", "No agent named 'nobody'"),
        (["ask", "no", "-"], b"", "empty"),
        (["ask", "no", "-"], b"caf\xe9", "not UTF-8"),
        (["ask", "no", "-"], b"x" * 2**20, "message_too_large"),
        (["ask", "no", "-"], b"x" * 2**23, "message_too_large"),
        (["ask", "no", "is", "it", "up"], b"", "extra argument"),
        (["ask", "no", "Hello?", "--wait", "nan"], b"", "seconds"),
        (["wait", "r-*"], b"", "unknown_request"),
        (["events", "a b"], b"", "a pattern is"),
        (["agents", "--token", ""], b"", "HERMES_BRIDGE_TOKEN"),
        (["agents", "--token", "wrong"], b"", "refused the token"),
        (["agents", "--url", "localhost:1"], b"", "must start with http://"),
        (["agents", "--url", "http://bridge.invalid"], b"", "--insecure"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_fails_with_its_cause(bridge, asker, args, stdin, cause):
    done = await bridge.cli(*args, name=asker, stdin=stdin)
    assert done.returncode != 0 and done.stdout == b""
    assert cause in done.stderr.decode() and b"Traceback" not in done.stderr


async def test_absent_bridge_is_named_without_the_token(bridge, asker):
    port = free_port()
    done = await bridge.cli("agents", "--url", f"http://127.0.0.1:{port}", name=asker)
    assert (
        done.returncode == 1 and f"Cannot reach the bridge at ws://127.0.0.1:{port}" in done.stderr.decode()
    )
    assert token(asker) not in done.stderr.decode()


async def test_absent_nats_is_reported_and_not_waited_out(bridge, asker):
    done = await bridge.cli("agents", "--url", f"nats://{asker}@127.0.0.1:{free_port()}", name=asker)
    assert done.returncode == 1 and b"no servers available" in done.stderr


async def test_events_ends_quietly_when_its_reader_has_had_enough(bridge, asker):
    options = {"env": environment(**login(bridge, asker)), "stdout": PIPE, "stderr": PIPE}
    process = await asyncio.create_subprocess_exec(
        "sh", "-c", '"$@" | head -n 1', "sh", *COMMAND, "events", "tick", **options
    )
    async with bridge.connect(asker, capacity=0) as client:

        async def ended():
            await client.publish("tick")
            return process.returncode is not None

        await eventually(ended, 60)
    out, err = await process.communicate()
    assert (out.count(b"\n"), err) == (1, b"Following tick\n")


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("http://localhost:1/", "ws://localhost:1/bridge/connect"),
        ("https://host/under/a/path", "wss://host/under/a/path/bridge/connect"),
        ("https://host/bridge/connect", "wss://host/bridge/connect"),
        ("wss://host", "wss://host/bridge/connect"),
        ("wss://host/elsewhere", "wss://host/elsewhere"),
        ("unix:///run/bridge.sock", "unix:///run/bridge.sock"),
    ],
)
def test_url_may_be_the_base_url_or_any_acp_url(given, used):
    assert acp_url(given) == used
