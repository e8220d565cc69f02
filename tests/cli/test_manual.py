"""The program in docs/guides/mcp.md."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.bridge import environment
from tests.harness.docs import blocks

from .shell import login


async def printed(*command, **env):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"env": environment(PATH=path, **env), "capture_output": True, "text": True, "timeout": 90}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.lengthy
async def test_mcp_example_prints_the_answer(shared_bridge):
    async def answer(ask):
        return "No."

    (program,) = blocks("docs/guides/mcp.md", "python")
    async with shared_bridge.connect("bob") as bob:
        bob.on_ask(answer)
        assert await printed(sys.executable, "-c", program, **login(shared_bridge, "alice")) == "No.\n"
