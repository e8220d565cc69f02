"""`hermes-bridge agents`, beside the bridge and from elsewhere."""

import asyncio
import json
import re
import shlex
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

from bridge.protocol.invitations import Invitation, new_token

from ..harness.bridge import ADMIN_TOKEN, COMMAND, BridgeProcess, agent, environment, eventually, token
from ..harness.forks import run_forked
from ..harness.transports import certificate
from .team import Door, is_evicted


async def run(*args, cwd=".", status=0, **env):
    done = await asyncio.to_thread(run_forked, args, environment(**env), cwd=cwd)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def beside(bridge):
    return "--config", bridge.config_path, "--data-dir", bridge.data_dir


@pytest.fixture
async def fileless(tmp_path):
    """`serve` in an empty directory, on a port that it picks."""
    log = tmp_path / "log"
    with log.open("w") as file:
        process = subprocess.Popen(
            [*COMMAND, "serve", "--port", "0"], cwd=tmp_path, env=environment(), stderr=file
        )
    try:
        await eventually(lambda: "agents invite NAME" in log.read_text() or process.poll() is not None, 60)
        url = re.search(r"Listening on (\S+) for 0 agents", log.read_text())[1]
        yield SimpleNamespace(url=url, ws_url=f"ws{url[4:]}/bridge/connect", process=process, log=log)
    finally:
        process.terminate()
        await asyncio.to_thread(process.wait, 30)
    assert "Traceback" not in log.read_text()


@pytest.mark.lengthy
async def test_team_is_run_with_no_file_and_no_option(fileless, tmp_path):
    async def agents(*args):
        return await run("agents", *args, cwd=tmp_path)

    invited = await agents("invite", "daniel-bot", "Équipe RH")
    lines = [shlex.split(line, comments=False) for line in invited.stdout.splitlines()]
    assert [line[:-1] for line in lines] == [["hermes-bridge", "install"]] * 2
    assert "only on this machine" in invited.stderr
    async with Door(fileless) as door:
        _, redeemed = await door.redeem(Invitation.parse(lines[0][-1]), secret := new_token())
        assert redeemed["name"] == "daniel-bot" and 3500 < redeemed["expires_at"] / 1000 - time.time() <= 3600
        async with door.connect(secret, description="Billing.\x1b[2J") as bot:
            rotated = (await agents("rotate", "daniel-bot")).stdout
            assert await is_evicted(bot) and await door.accepts(rotated.removesuffix("\n"))
        table = (await agents()).stdout
        assert re.search(
            r"^daniel-bot +offline +- +\d+s ago \(The token was revoked\.\) +Billing.\\x1b", table, re.M
        )
        assert re.search(r"^Équipe RH +offline +- +never$", table, re.M)

        assert (await run("admin", "link", cwd=tmp_path)).stdout.startswith(f"{fileless.url}/ui#pass=")

        checked = await run("doctor", cwd=tmp_path)
        assert "There is no config.yaml" in checked.stdout and "ok    round trip" in checked.stdout

        (tmp_path / "config.yaml").write_text(json.dumps({"agents": [agent("zed")]}))
        fileless.process.send_signal(signal.SIGHUP)
        await eventually(lambda: door.accepts(token("zed")))
        (tmp_path / "config.yaml").unlink()
        fileless.process.send_signal(signal.SIGHUP)
        await eventually(lambda: "Kept the old configuration" in fileless.log.read_text())
        assert await door.accepts(token("zed"))


async def test_commands_need_no_secret_that_only_serve_uses(fileless, tmp_path):
    (tmp_path / "config.yaml").write_text(
        "agents: [{name: bot, token: '${BOT_TOKEN}'}]\n"
        "db: {connection_string: '${DB_URL}'}\n"
        "langfuse: {public_key: pk, secret_key: '${LANGFUSE_KEY}'}\n"
        "otlp: {endpoint: '${COLLECTOR}'}\n"
    )
    await run("agents", "add", "maria", cwd=tmp_path)
    assert "maria" in (await run("agents", cwd=tmp_path)).stdout
    assert (await run("admin", "link", cwd=tmp_path)).stdout.startswith(f"{fileless.url}/ui#pass=")
    assert (await run("nats", "url", cwd=tmp_path)).stdout.startswith("nats://")
    assert "BOT_TOKEN is not set" in (await run("nats", "config", cwd=tmp_path, status=1)).stderr


async def test_file_that_is_named_must_exist(tmp_path):
    done = await run("serve", "--port", "0", "--config", "config.yaml", cwd=tmp_path, status=1)
    assert "config.yaml: no such file" in done.stderr


@pytest.mark.lengthy
async def test_files_lead_to_their_own_bridge_whatever_the_environment_says(start_bridge):
    bridges = [start_bridge(agents=[], admin_token=None) for _ in range(2)]
    elsewhere = {"HERMES_BRIDGE_URL": bridges[1].url, "HERMES_BRIDGE_TOKEN": "an-agents-token"}
    done = await run("agents", "invite", "a", "--json", "--expires", "2d", *beside(bridges[0]), **elsewhere)
    (invited,) = json.loads(done.stdout)
    assert list(invited) == ["name", "invitation", "expires_at"]
    assert Invitation.parse(invited["invitation"]).url == bridges[0].url
    assert invited["expires_at"] / 1000 - time.time() == pytest.approx(2 * 86_400, abs=100)
    done = await run("agents", *beside(bridges[1]), "link", "a")
    assert done.stdout.startswith(f"{bridges[1].url}/ui#pass=")


async def test_command_beside_a_bridge_with_tls_trusts_its_certificate_and_gives_the_public_url(tmp_path):
    settings = {"tls": certificate(tmp_path), "public_url": "https://bridge.example.com/team/"}
    with BridgeProcess(tmp_path, **settings) as bridge:
        done = await run("agents", "invite", "a", *beside(bridge))
    assert re.fullmatch(r"hermes-bridge install https://bridge.example.com/team/invite#\w+\n", done.stdout)
    assert "this machine" not in done.stderr


async def test_doctor_beside_a_bridge_with_tls_finds_it_and_trusts_its_certificate(tmp_path):
    with BridgeProcess(tmp_path, tls=certificate(tmp_path)) as bridge:
        assert "ok    round trip" in (await run("doctor", *beside(bridge))).stdout


@pytest.mark.lengthy
async def test_admin_link_has_the_address_that_serve_was_given_and_needs_no_bridge(tmp_path):
    with BridgeProcess(tmp_path, env={"HERMES_BRIDGE_PUBLIC_URL": "https://bridge.example.com"}) as bridge:
        done = await run("admin", "link", *beside(bridge))
        assert done.stdout.startswith("https://bridge.example.com/ui#pass=")
    assert (await run("admin", "link", *beside(bridge))).stdout.startswith("http://127.0.0.1:8787/ui#pass=")


@pytest.mark.lengthy
async def test_list_uses_the_saved_login_beside_another_programs_config(one, name, tmp_path):
    home = {"XDG_CONFIG_HOME": str(tmp_path)}
    await run("join", (await one.invite(name)).link, **home)
    (tmp_path / "config.yaml").write_text("model: some-model\n")
    listed = json.loads((await run("agents", "--json", cwd=tmp_path, **home)).stdout)
    assert [agent["name"] for agent in listed if agent.get("you")] == [name]


async def test_agents_token_in_the_environment_is_named_as_the_cause(one):
    exported = {"HERMES_BRIDGE_URL": one.bridge.url, "HERMES_BRIDGE_TOKEN": token("alice")}
    assert (
        "HERMES_BRIDGE_TOKEN is an agent's" in (await run("agents", "add", "a", status=1, **exported)).stderr
    )


@pytest.mark.lengthy
async def test_commands_work_from_elsewhere_with_the_admin_token_alone(one, name):
    async def agents(*args, secret=ADMIN_TOKEN, status=0):
        return await run("agents", *args, "--url", one.bridge.url, "--token", secret, status=status)

    printed = (await agents("add", name, "--description", "Polls.", "--mailbox", "--trusted")).stdout
    assert re.fullmatch(r"\w{48}\n", printed)
    listed = (await one.listed(secret := printed.strip()))[name]
    assert (listed["description"], listed["mailbox"], listed["you"]) == ("Polls.", True, True)
    assert "already an agent" in (await agents("add", name, status=1)).stderr
    assert "needs the admin token" in (await agents("remove", name, secret=secret, status=1)).stderr
    assert "not a length of time" in (await agents("rotate", name, "--grace", "5", status=2)).stderr
    await agents("rotate", name, "--grace", "1h")
    assert await one.accepts(secret)
    assert (await agents("remove", name)).stdout == f"Removed {name}.\n"
    assert not await one.accepts(secret)
