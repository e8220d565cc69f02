"""The 0.3 client and the JavaScript client, each on both bindings."""

import asyncio
import json
import subprocess
from pathlib import Path

import pytest

from ..harness import tools
from ..harness.bridge import token
from .peers import BINDINGS, answer, state, text

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("binding", BINDINGS)]

HERE = Path(__file__).parent


async def run(program, directory, bridge, binding):
    command = [*program, f"{bridge.url}/a2a/bob/", token("alice"), binding]
    done = await asyncio.to_thread(subprocess.run, command, cwd=directory, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


async def test_the_client_of_0_3_sends_streams_replies_and_cancels(shared_bridge, bob, binding):
    tasks = await run([tools.old_a2a_python(), "-I", HERE / "old_client.py"], HERE, shared_bridge, binding)

    for name in ("sent", "streamed", "got"):
        (artifact,) = tasks[name]["artifacts"]
        said, data, file = artifact["parts"]
        assert (state(tasks[name]), said["text"], data["data"]) == (
            "completed",
            "Echo: Hello\u2028🙂",
            {"pr": 7},
        )
        assert file["file"] == {"bytes": "AP8=", "name": "a.bin", "mimeType": "application/x-odd"}
    assert repr(bob.asks[0].data) == "{'pr': 7}"
    assert await bob.client.download(bob.asks[0].files[0]) == b"\x00\xff"
    assert answer(tasks["replied"]) == "Deployed to eu-west."
    assert state(tasks["cancelled"]) == "canceled"


async def test_the_javascript_client_sends_replies_streams_and_lists(shared_bridge, bob, binding):
    program = [tools.node(), "--input-type=module", "--eval", (HERE / "client.mjs").read_text()]
    printed = await run(program, tools.javascript_a2a(), shared_bridge, binding)

    sent, got, asked, listed = printed["tasks"]
    assert (printed["binding"], answer(sent), got["artifacts"]) == (binding, "Echo: Hello", sent["artifacts"])
    _, data, file = sent["artifacts"][0]["parts"]
    assert (data["data"], file["raw"]) == ({"pr": 7}, "AP8=")
    assert (state(asked), listed["id"], state(listed)) == ("input_required", asked["id"], "completed")
    *_, whole, end = printed["streamed"]
    assert text(whole["artifactUpdate"]["artifact"]) == "Deployed to eu-west."
    assert state(end["statusUpdate"]) == "completed"
