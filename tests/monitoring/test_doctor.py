import json
import re

import pytest

from bridge import BridgeError, connect

from ..harness.bridge import ADMIN_TOKEN, BridgeProcess, agent, eventually, token
from ..harness.langfuse import SECRET_KEY, MockLangfuse
from ..harness.metrics import scrape
from ..harness.nats import NatsServer
from ..harness.ports import free_port
from ..harness.postgres import Postgres
from ..harness.store import store_of
from ..harness.transports import certificate
from ..storage.test_full_store import fill, limit_store


async def doctor(bridge, *more):
    """Return the findings by check. Whatever is not ok must come with a fix, and set the exit status."""
    done = await bridge.cli(
        "doctor", "--json", "--config", bridge.config_path, "--data-dir", bridge.data_dir, *more
    )
    assert not done.stderr, done.stderr.decode()
    report = json.loads(done.stdout)
    found = {check["check"]: check for check in report["checks"]}
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in found.values())
    assert done.returncode == (not report["ok"]) == bool(failures(found))
    assert not any(secret in done.stdout.decode() for secret in (ADMIN_TOKEN, SECRET_KEY, "pg-7c1e94d2"))
    return found


def failures(found):
    return {
        name: f"{check['detail']} {check['fix']}"
        for name, check in found.items()
        if check["status"] == "fail"
    }


async def test_fresh_bridge_passes_with_no_bot_online_and_no_agents_ask_is_touched(tmp_path):
    with BridgeProcess(tmp_path, admin_token=None, acl=[]) as bridge:
        found = await doctor(bridge)
        assert list(found) == ["config", "nats", "sync", "storage", "round trip", "agents", "tokens"]
        assert not failures(found) and found["tokens"]["status"] == "ok"
        assert "$admin' -> '$admin' ended ok" in bridge.log
        async with bridge.connect("alice", capacity=0) as alice:
            assert await alice.list_asks() == []


async def test_agents_token_is_refused_before_it_can_take_that_agents_asks(shared_bridge):
    async with shared_bridge.connect("alice") as alice:
        waiting = await alice.ask("bob", "for bob alone", queue=True, wait_seconds=0)
        assert "admin token" in failures(await doctor(shared_bridge, "--token", token("bob")))["round trip"]
        assert not failures(await doctor(shared_bridge))
        assert "waits for bob" in (await alice.wait_for_answer(waiting.request_id, wait_seconds=0)).detail
    assert (await scrape(shared_bridge))["asks_total:ok"] == 1


@pytest.mark.lengthy
async def test_agents_that_never_came_or_have_gone_are_named_and_so_are_refused_tokens(start_bridge):
    tcp, wrong = f"127.0.0.1:{free_port()}", "wr0ng-" + token("dave")
    bridge, other = start_bridge(), start_bridge(acp={"tcp": tcp})
    async with other.connect("bob"), other.connect("carol", capacity=0) as carol:
        await carol.list_agents()
    for name in ("dave", "dave", wrong):
        with pytest.raises(BridgeError, match="refused the token"):
            async with connect(f"tcp://{tcp}", token=wrong, name=name):
                pass

    async with bridge.connect("alice") as alice, store_of(bridge) as store:

        async def has_heard():
            _, bob, carol, _ = await alice.list_agents()
            refused = sum(source.count for source in await store.bus.refused_tokens.recent())
            return bob.left_reason and carol.last_seen and refused == 3

        await eventually(has_heard)
        found = await doctor(bridge)
    online, never, gone = found["agents"]["detail"].splitlines()
    assert (online, never) == ("1 of 4 are online.", "Never connected: dave.")
    assert re.fullmatch(r"bob has gone, and was last seen \d+[sm] ago: .+", gone)
    refused = [line.partition(", the last")[0] for line in found["tokens"]["detail"].splitlines()]
    assert refused == ["Refused 1 from 127.0.0.1", "Refused 2 from 127.0.0.1, as dave"]
    assert found["agents"]["status"] == found["tokens"]["status"] == "warn" and "wr0ng" not in str(found)


@pytest.mark.lengthy
async def test_token_that_was_replaced_or_removed_is_put_down_to_its_agent_on_any_door(start_bridge):
    tcp = f"127.0.0.1:{free_port()}"
    bridge = start_bridge(acp={"tcp": tcp})
    async with bridge.admin() as admin, store_of(bridge) as store:
        eve, fay = [(await admin.perform("add_agent", {"name": name}))["token"] for name in ("eve", "fay")]
        await admin.perform("rotate_token", {"name": "eve"})
        await admin.perform("remove_agent", {"name": "fay"})
        for url in (bridge.ws_url, f"tcp://{tcp}"):
            for old in (eve, fay):
                with pytest.raises(BridgeError, match="refused the token"):
                    async with connect(url, token=old):
                        pass

        async def refused():
            counts = {one.agent: one.count for one in await store.bus.refused_tokens.recent()}
            return sum(counts.values()) >= 4 and counts

        assert await eventually(refused) == {"eve": 2, "fay": 2}


async def test_admin_can_ask_only_itself_and_no_agent_can_ask_the_admin(shared_bridge):
    async with (
        connect(shared_bridge.ws_url, token=ADMIN_TOKEN, capacity=1) as admin,
        shared_bridge.connect("alice") as alice,
    ):
        assert (await admin.ask("alice", "hello")).status == "forbidden"
        assert (await alice.ask(admin.address, "hello")).status == "unknown_agent"


async def test_bridge_that_is_not_running_is_told_to_start(tmp_path):
    bridge = BridgeProcess(tmp_path)
    failed = failures(await doctor(bridge))
    assert failed.keys() == {"nats", "round trip"}
    assert all("hermes-bridge serve" in text for text in failed.values())
    assert not bridge.data_dir.exists()


async def test_mistake_in_the_config_is_named_in_plain_text(tmp_path):
    bridge = BridgeProcess(tmp_path, ask_timeout_ms="2 min")
    done = await bridge.cli("doctor", "--config", bridge.config_path)
    text = done.stdout.decode()
    assert (
        done.returncode == 1
        and text.startswith("fail  config")
        and "ask_timeout_ms" in text
        and "Fix: " in text
    )


async def test_sync_is_ok_only_on_a_server_that_is_known_to_sync(shared_bridge, start_bridge):
    assert (await doctor(shared_bridge))["sync"]["status"] == "ok"
    found = await doctor(start_bridge())
    assert found["sync"]["status"] == "warn" and "sync_interval: always" in found["sync"]["fix"]
    assert "copies" not in found


async def test_store_with_little_room_fails(tmp_path):
    small = "accounts { A: {jetstream: {max_file: 8MB, max_mem: 8MB}, users: [{user: a, password: b}]} }"
    with (
        NatsServer(tmp_path / "nats", extra_config=small) as server,
        BridgeProcess(tmp_path / "bridge", server.url.replace("//", "//a:b@")) as bridge,
    ):
        failed = failures(await doctor(bridge))
    assert failed.keys() == {"storage"} and "more room" in failed["storage"]


async def refusing(bridge):
    """Wait until the metrics say that there is no room, and return what the doctor finds wrong."""

    async def full():
        return (await scrape(bridge))["storage_full"] == 1

    await eventually(full)
    failed = failures(await doctor(bridge))
    assert failed.keys() == {"storage", "round trip"}
    return failed


@pytest.mark.lengthy
async def test_history_that_an_open_ask_holds_over_its_limit_shows_until_the_ask_ends(start_bridge):
    bridge = start_bridge(history={"max_bytes": 50_000})
    assert (await scrape(bridge))["storage_full"] == 0
    async with bridge.connect("alice") as alice:
        held = await alice.ask("bob", "x" * 60_000, queue=True, wait_seconds=0)
        assert all("history.max_bytes" in text for text in (await refusing(bridge)).values())
        await alice.cancel_ask(held.request_id)
    await eventually(lambda: "History has room again" in bridge.log)
    assert (await scrape(bridge))["storage_full"] == 0
    async with store_of(bridge) as store:

        async def is_purged():
            return await store.bus.history.stored_ask(held.request_id) is None

        await eventually(is_purged)
    assert not failures(await doctor(bridge))


async def test_full_store_shows_though_the_server_hides_its_limit(tmp_path):
    server = NatsServer(tmp_path / "nats")
    limit_store(server, "2MB")
    with server, BridgeProcess(tmp_path / "bridge", server.url) as bridge:
        async with bridge.connect("alice") as alice:
            await fill(alice)
        assert all("is full" in text for text in (await refusing(bridge)).values())


@pytest.mark.slow
async def test_sinks_pass_when_they_work_and_name_the_setting_when_they_do_not(start_bridge):
    with Postgres() as postgres, MockLangfuse() as langfuse:
        bridge = start_bridge(db={"connection_string": postgres.url}, langfuse=langfuse.settings)
        found = await doctor(bridge)
        assert found["postgres"]["status"] == found["langfuse"]["status"] == "ok"

        bridge.write_config(
            db={"connection_string": postgres.url.replace(f":{postgres.port}", f":{free_port()}")},
            langfuse=langfuse.settings | {"secret_key": "sk-lf-wrong"},
        )
        failed = failures(await doctor(bridge))
    assert failed.keys() == {"postgres", "langfuse"}
    assert "db.connection_string" in failed["postgres"] and "refused public_key" in failed["langfuse"]


async def test_unreachable_nats_is_named_without_its_password(tmp_path):
    port = free_port()
    failed = failures(await doctor(BridgeProcess(tmp_path, f"nats://me:n4ts-pw@127.0.0.1:{port}")))
    assert f"127.0.0.1:{port}" in failed["nats"] and "nats.url" in failed["nats"]
    assert "n4ts-pw" not in failed["nats"]


async def test_readiness_is_read_from_a_bridge_whose_certificate_only_ca_makes_trusted(tmp_path):
    tls = certificate(tmp_path)
    with BridgeProcess(tmp_path / "bridge", tls=tls) as bridge:
        bridge.data_dir.rename(tmp_path / "moved")
        found = await doctor(bridge, "--url", f"https://127.0.0.1:{bridge.port}", "--ca", tls["cert"])
    assert "data directory is gone" in failures(found)["ready"]


@pytest.mark.lengthy
@pytest.mark.parametrize(("public_url", "status"), [("", "warn"), ("https://bridge.example.com", "ok")])
async def test_notices_check_knows_a_public_url_that_only_serve_was_given(tmp_path, public_url, status):
    agents = [agent("dana", notify=[f"json://127.0.0.1:{free_port()}"])]
    env = {"HERMES_BRIDGE_PUBLIC_URL": public_url}
    with BridgeProcess(tmp_path, env=env, agents=agents) as bridge:
        assert (await doctor(bridge))["notices"]["status"] == status
