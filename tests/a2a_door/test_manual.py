"""The examples in docs/guides/a2a.md."""

import asyncio
import json
import subprocess
import sys

from ..harness.bridge import environment, token
from ..harness.docs import blocks
from .peers import answer


async def test_the_examples_in_the_manual_get_the_answer(shared_bridge, bob):
    url, bearer = shared_bridge.url, token("alice")
    env = environment(URL=url, TOKEN=bearer, HERMES_BRIDGE_URL=url, HERMES_BRIDGE_TOKEN=bearer)

    async def output(shell, language):
        command = [shell, "-c", blocks("docs/guides/a2a.md", language)[0]]
        return await asyncio.to_thread(subprocess.check_output, command, env=env, text=True, timeout=60)

    assert answer(json.loads(await output("sh", "sh"))["task"]) == "Echo: Is the VPN down?"
    assert await output(sys.executable, "python") == "Echo: Is the VPN down?\n"
