"""Each official client completes an ask that is answered as JSON, and one that is streamed."""

import asyncio
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from bridge import connect
from bridge.edge.mcp.shortcut import QUICK_SECONDS
from bridge.protocol.operations import TOOLS

from ..harness import tools
from ..harness.bots import mcp_tools
from ..harness.bridge import token

HERE = Path(__file__).parent
ODD = "line\u2028paragraph\u2029next\x85\r\n\ndata: 🙂 \x0b\x1c \\u2028"
MESSAGES = [f"quick {ODD}", f"slow {ODD}"]


@pytest.fixture(autouse=True)
async def bob(bridge):
    async def echo(ask):
        if ask.message.startswith("slow"):
            await asyncio.sleep(QUICK_SECONDS + 0.5)
        return ask.message

    async with connect(bridge.urls["memory"], token=token("bob")) as bob:
        bob.on_ask(echo)
        yield


def calls(sdk_bodies):
    assert any(b"tools/list" in body for body in sdk_bodies), "the SDK's requests are not being seen"
    return sum(b"tools/call" in body for body in sdk_bodies)


def typescript():
    script = (HERE / "client.mjs").read_text()
    return [tools.node(), "--input-type=module", "--eval", script], tools.typescript_mcp()


def python_1_26():
    return [tools.old_mcp_python(), "-I", HERE / "old_client.py"], HERE


@pytest.mark.slow
@pytest.mark.parametrize("client", [typescript, python_1_26])
async def test_client_of_the_2025_revision_asks_through_the_shortcut(bridge, sdk_bodies, client):
    program, directory = client()
    command = [*program, f"{bridge.urls['http']}/mcp", token("alice"), json.dumps(MESSAGES)]
    done = await asyncio.to_thread(subprocess.run, command, cwd=directory, capture_output=True, timeout=90)
    assert done.returncode == 0, done.stderr.decode()

    printed = json.loads(done.stdout)
    assert printed["tools"] == list(TOOLS)
    assert [outcome["answer"] for outcome in printed["outcomes"]] == MESSAGES
    assert calls(sdk_bodies) == 0


@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
@pytest.mark.lengthy
async def test_current_python_client_asks_in_either_revision(bridge, sdk_bodies, mode, revision):
    async with mcp_tools(SimpleNamespace(url=bridge.urls["http"]), "alice", mode=mode) as alice:
        assert alice.client.protocol_version == revision
        await alice.client.list_tools()
        answers = [(await alice.ask_agent(to="bob", message=message))["answer"] for message in MESSAGES]
    assert answers == MESSAGES
    assert calls(sdk_bodies) == 0
