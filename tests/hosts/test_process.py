"""`hermes-bridge mcp` as a process: how it starts, outlasts the bridge, and ends."""

import asyncio
import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cli.test_logins import save
from tests.cli.test_manual import printed
from tests.harness import tools
from tests.harness.bridge import ADMIN_TOKEN, COMMAND, agent, environment, eventually, token

from .host import error_of, host, started

pytestmark = pytest.mark.lengthy


@pytest.fixture
async def entry(shared_bridge, tmp_path, monkeypatch):
    """What `--print-config` gives for alice, one of two saved logins."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in ("alice", "carol"):
        save(name, shared_bridge.url, token=token(name))
    block = await printed("hermes-bridge", "mcp", "--as", "alice", "--print-config")
    assert token("alice") not in block
    return json.loads(block)["mcpServers"]["hermes-bridge"]


async def test_printed_block_starts_the_server_with_the_saved_login(entry, shared_bridge, tmp_path):
    async def answer(ask):
        (listed,) = await bob.list_asks(request_id=ask.request_id)
        return f"{ask.sender} {listed.parent_id}"

    async with shared_bridge.connect("bob") as bob, shared_bridge.connect("dave", capacity=0) as dave:
        bob.on_ask(answer)
        parent = (await dave.ask("alice", "?", queue=True, wait_seconds=0)).request_id
        entry["env"]["HERMES_BRIDGE_REQUEST_ID"] = parent
        async with started(**entry, cwd=tmp_path, mode="legacy") as alice:
            assert (await alice.ask_agent(to="bob", message="?"))["answer"] == f"alice {parent}"
        await dave.cancel_ask(parent)


async def test_printed_block_never_holds_a_token(shared_bridge):
    done = await shared_bridge.cli("mcp", "--print-config", "--wait", "20", name="alice")
    entry = json.loads(done.stdout)["mcpServers"]["hermes-bridge"]
    assert entry["env"] == {"HERMES_BRIDGE_URL": shared_bridge.url, "HERMES_BRIDGE_TOKEN": "YOUR_TOKEN"}
    assert entry["args"][-3:] == ["mcp", "--wait", "20"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--token", "wrong"], "refused the token"),
        (["--token", ADMIN_TOKEN], "admin's token"),
        (["--as", "alice"], "No login is saved"),
        (["--dir", "nowhere"], "does not exist"),
    ],
)
async def test_server_that_cannot_work_exits_and_says_why(shared_bridge, args, cause):
    done = await shared_bridge.cli("mcp", *args, name="alice")
    assert done.returncode and not done.stdout
    assert cause in done.stderr.decode() and b"Traceback" not in done.stderr


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGTERM])
def test_server_reads_past_a_bad_line_and_ends_with_its_input_or_a_signal(shared_bridge, number):
    env = environment(HERMES_BRIDGE_URL=shared_bridge.url, HERMES_BRIDGE_TOKEN=token("alice"))
    with subprocess.Popen(
        [*COMMAND, "mcp"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        try:
            server.stdin.write(b'\xff{\n{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
            server.stdin.flush()
            assert next(one for one in map(json.loads, server.stdout) if one["id"] == 1)["result"] == {}
            server.send_signal(number) if number else server.stdin.close()
            assert server.wait(30) == (-number if number else 0)
        finally:
            server.kill()


async def test_host_outlasts_the_bridge_and_is_told_when_its_token_is_revoked(start_bridge, tmp_path):
    bridge, go, asks = start_bridge(), asyncio.Event(), []

    async def answer(ask):
        asks.append(ask.message)
        await go.wait()
        return "Done."

    async with bridge.connect("bob") as bob, host(bridge, "alice", tmp_path, "--wait", "2") as alice:
        bob.on_ask(answer)
        first = await alice.ask_agent(to="bob", message="first", wait_seconds=0)
        waiting = asyncio.create_task(alice.wait_for_answer(request_id=first["request_id"]))
        await eventually(lambda: asks)
        bridge.kill()
        async with host(bridge, "carol", tmp_path, "--wait", "1") as carol:
            waited, second, listed = await asyncio.gather(
                waiting, alice.ask_agent(to="bob", message="second", queue=True), carol.list_agents()
            )
            assert "call wait_for_answer" in waited["detail"]
            assert second["error"] == listed["error"] == "unavailable"
            assert "Cannot reach the bridge" in listed["detail"]
            await asyncio.to_thread(bridge.start)
            go.set()

            async def lists():
                return isinstance(await carol.list_agents(), list)

            await eventually(lists)

        async def answered(call, **arguments):
            return (await call(**arguments)).get("answer")

        await eventually(lambda: answered(alice.wait_for_answer, request_id=first["request_id"]), 60)
        again = await alice.ask_agent(to="bob", message="second", queue=True)
        await eventually(lambda: answered(alice.wait_for_answer, request_id=again["request_id"]), 60)
        assert asks == ["first", "second"]

        bridge.write_config(agents=[agent("bob")])
        bridge.signal(signal.SIGHUP)

        async def refused():
            return (await alice.client.call_tool("list_agents", {})).is_error

        await eventually(refused)
        assert "a new login" in await error_of(alice, "list_agents")


@pytest.mark.slow
async def test_official_clients_at_their_default_timeouts_get_an_answer_that_takes_70_s(
    entry, shared_bridge, tmp_path
):
    async def answer(ask):
        await asyncio.sleep(70)
        return ask.message.upper()

    async def python():
        async with started(**entry, cwd=tmp_path) as alice:
            outcomes = [await alice.ask_agent(to="bob", message="python")]
            while outcomes[-1]["status"] == "pending":
                outcomes.append(await alice.wait_for_answer(request_id=outcomes[-1]["request_id"]))
        return outcomes

    def typescript():
        script = Path(__file__).with_name("client.mjs").read_text()
        command = [tools.node(), "--input-type=module", "--eval", script, json.dumps(entry)]
        done = subprocess.run(command, cwd=tools.typescript_mcp(), capture_output=True, timeout=150)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)

    tools.typescript_mcp()  # skips or fails before the long wait
    async with shared_bridge.connect("bob") as bob:
        bob.on_ask(answer)
        both = await asyncio.gather(python(), asyncio.to_thread(typescript))
    assert [[(one["status"], one.get("answer")) for one in outcomes] for outcomes in both] == [
        [("pending", None), ("ok", "PYTHON")],
        [("pending", None), ("ok", "TYPESCRIPT")],
    ]
