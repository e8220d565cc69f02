"""The README's walk-through as typed, but on a free port. test_demo.py covers the demo and the install."""

import re
import shlex
import sys

import httpx2
import yaml

from tests.harness.docs import ROOT, blocks
from tests.harness.ports import free_port

from .shell import started
from .test_manual import printed


async def test_commands_and_program_of_the_readme_work_in_their_order(tmp_path, monkeypatch):
    port = str(free_port())
    _, _, start, install = (block.replace("8787", port) for block in blocks("README.md", "sh"))
    (program,) = (block.replace("8787", port) for block in blocks("README.md", "python"))
    (link,) = re.findall(r"`(hermes-bridge admin link)`", (ROOT / "README.md").read_text())
    init, serve = start.splitlines()
    url = f"http://127.0.0.1:{port}"
    monkeypatch.chdir(tmp_path)

    await printed("sh", "-ec", init)
    config = tmp_path / "config.yaml"
    daniel, helpdesk = (agent["token"] for agent in yaml.safe_load(config.read_text())["agents"])
    config.write_text(config.read_text() + "nats: {port: 0}\n")
    with started(*shlex.split(serve)[1:], PORT=port) as bridge:
        await bridge.says("Listening on")
        homes = {"DANIEL_HOME": str(tmp_path / "daniel"), "HELPDESK_HOME": str(tmp_path / "helpdesk")}
        said = await printed("sh", "-euc", install, DANIEL_TOKEN=daniel, HELPDESK_TOKEN=helpdesk, **homes)
        assert re.findall(r"knows this token as '(.*)'", said) == ["daniel-bot", "helpdesk-bot"]
        assert helpdesk in (tmp_path / "helpdesk/.env").read_text()

        with started("run", "--", "echo", "No.", HERMES_BRIDGE_URL=url, HERMES_BRIDGE_TOKEN=helpdesk):
            await bridge.says("helpdesk-bot@")
            assert await printed(sys.executable, "-c", program, HERMES_BRIDGE_TOKEN=daniel) == "No.\n\n"

        page = (await printed("sh", "-ec", link, HERMES_BRIDGE_URL=url)).strip()
        async with httpx2.AsyncClient(
            base_url=url, trust_env=False, headers={"X-Hermes-Bridge": "1"}
        ) as http:
            await http.post("/ui/api/session", content=page.removeprefix(f"{url}/ui#pass="))
            (exchange,) = (await http.get("/ui/api/state")).json()["exchanges"]
        assert exchange["message"] == "Is the VPN down?"
