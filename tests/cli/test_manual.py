"""The examples in docs/guides/shell.md and docs/reference/asks.md."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

from bridge.cli import COMMANDS
from tests.harness.bridge import environment, token
from tests.harness.docs import ROOT, blocks

from .shell import login


async def printed(*command, **env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"env": environment(PATH=path, **env), "capture_output": True, "text": True, "timeout": 90}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_shell_example_makes_tr_an_agent(shared_bridge):
    script = "trap 'kill $!; wait' EXIT\n" + blocks("docs/guides/shell.md", "sh")[0]
    tokens = {"ALICE_TOKEN": token("alice"), "BOB_TOKEN": token("bob")}
    assert await printed("sh", "-c", script, HERMES_BRIDGE_URL=shared_bridge.url, **tokens) == "HELLO"


async def test_mcp_example_prints_the_answer(shared_bridge):
    async def answer(ask):
        return "No."

    (program,) = blocks("docs/reference/asks.md", "python")
    async with shared_bridge.connect("bob") as bob:
        bob.on_ask(answer)
        assert await printed(sys.executable, "-c", program, **login(shared_bridge, "alice")) == "No.\n"


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/guides/shell.md").read_text()
    assert [name for name in COMMANDS if f"`{name}" not in page] == []
