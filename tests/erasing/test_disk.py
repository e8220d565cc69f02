"""After `erase`, a search of the store finds nothing, and all else is as it was."""

import asyncio

import pytest

from bridge import BridgeError
from bridge.store.history.stream import is_copy
from bridge.store.records import Deadline

from ..harness.asks import bare_session
from ..harness.bridge import BridgeProcess, eventually
from ..harness.nats import NatsCluster, NatsServer, binary
from ..harness.store import ask_record, store_of
from ..storage.test_format_1 import CENTURY_MS, load
from .secret import PLACES, Secret, answer_with, ask_with, exchange_with, store_note

VERSIONS = ["oldest", "newest"]


def with_own_server(directory, version, **settings):
    return BridgeProcess(directory, env={"HERMES_BRIDGE_NATS_SERVER": str(binary(version))}, **settings)


async def erase_unless_stalled(admin, request_id):
    """Return None if NATS stalled, so that the operator is to repeat it."""
    try:
        erased = await admin.erase(request_id)
    except BridgeError as error:
        if "NATS did not confirm" not in str(error):
            raise
        return None
    return None if any(left.detail.endswith("Repeat the erasure.") for left in erased.unreached) else erased


async def fail_with(secret, bridge, name, request_id):
    async with bridge.connect(name, capacity=0) as target:
        await target.list_asks()
        failure = {"request_id": request_id, "error": secret.failure, "usage": {"model": secret.failedmodel}}
        assert await target.perform("reply", failure) == {"ok": True}


async def texts(client):
    return [(one.message, one.answer) async for one in client.replay()]


@pytest.mark.parametrize("version", VERSIONS)
async def test_no_text_data_or_file_is_left_and_none_returns_after_a_crash(tmp_path, version):
    secret, other = Secret(), Secret()
    with with_own_server(tmp_path, version) as bridge:
        async with bridge.connect("alice") as alice, bridge.connect("bob", capacity=0) as bob:
            asked = await exchange_with(secret, alice, bob, idempotency_key="k")
            await exchange_with(other, alice, bob)
            refused = await alice.ask("nobody", secret.message, data={"a": secret.data})
            assert refused.status == "unknown_agent"
        assert secret.on_disk(tmp_path) == PLACES
        async with bridge.admin() as admin:
            erased = await admin.erase(asked.request_id)
        assert (erased.ok, erased.erased, len(erased.files)) == (True, [asked.request_id], 2)
        assert (secret.on_disk(tmp_path), other.on_disk(tmp_path)) == (set(), PLACES)

        bridge.kill()
        await bridge.restart()
        async with bridge.admin() as admin:
            assert await texts(admin) == [(other.message, other.answer), ("", None)]
            assert await admin.erase(asked.request_id) == erased
    assert secret.on_disk(tmp_path) == set()
    assert "ERROR" not in bridge.log, bridge.log


async def test_no_text_file_is_left_of_a_reply_that_did_not_fit_or_came_too_late(shared_bridge):
    bridge, secret = shared_bridge, Secret()
    async with (
        bridge.connect("alice") as alice,
        bridge.connect("bob", capacity=0) as bob,
        bridge.admin() as admin,
    ):
        asked = await alice.ask("bob", "?", answer_schema={"required": ["a"]}, queue=True, wait_seconds=0)

        async def reply_with(text):
            files = [{"name": "report.txt", "text": text}]
            reply = {"request_id": asked.request_id, "data": {"b": 1}, "text_files": files}
            return (await bob.perform("reply", reply))["error"]

        assert await reply_with(secret.misfit) == "invalid_answer"
        await alice.cancel_ask(asked.request_id)
        assert await reply_with(secret.late) == "unknown_request"
        assert (await admin.erase(asked.request_id)).ok
    assert secret.on_disk(bridge.directory) == set()


async def test_reply_with_a_text_file_can_be_repeated_but_not_changed(shared_bridge):
    async with shared_bridge.connect("alice") as alice, shared_bridge.connect("bob", capacity=0) as bob:
        asked = await alice.ask("bob", "?", queue=True, wait_seconds=0)

        async def is_taken(*texts):
            files = [{"name": "report.txt", "text": text} for text in texts]
            reply = {"request_id": asked.request_id, "answer": "Here.", "text_files": files}
            return (await bob.perform("reply", reply))["ok"]

        assert await is_taken("One.") and await is_taken("One.")
        assert not await is_taken("Two.") and not await is_taken("One.", "Two.")


@pytest.mark.slow
@pytest.mark.parametrize("version", ["oldest", "newest"])
async def test_no_note_is_left_though_compaction_had_purged_it_and_open_asks_go_on(tmp_path, version):
    secret = Secret()
    with with_own_server(tmp_path, version) as bridge:
        async with bridge.connect("alice") as alice, bridge.admin() as admin:
            async with bare_session(bridge, "bob") as bob:
                asked = await alice.ask("bob", "Work.", wait_seconds=0)
                await bob.next("ask")
                await store_note(bridge, bob, asked.request_id, secret.note)
                await alice.cancel_ask(asked.request_id)
            async with store_of(bridge) as store:
                js, stream = store.bus.js, store.bus.deadlines.bucket.stream
                horizon = (await js.state(stream))["last_seq"] + 1
                waiting = await alice.ask("dave", "Wait.", queue=True, wait_seconds=0)
                for _ in range(20):  # so that most of the block is alive, and the server leaves it as it is
                    await store.bus.deadlines.bucket.put(
                        waiting.request_id, Deadline(order=1, note="." * 300).encode()
                    )
                await js.purge(stream, before=horizon)
            assert secret.on_disk(tmp_path) == {"note"}
            assert (await admin.erase(asked.request_id)).ok
            assert secret.on_disk(tmp_path) == set()
            await bridge.restart()
            async with bridge.connect("dave") as dave:
                dave.on_ask(lambda ask: asyncio.sleep(0, "done"))
                assert (await alice.wait_for_answer(waiting.request_id)).answer == "done"
    assert "ERROR" not in bridge.log, bridge.log


@pytest.mark.parametrize("version", VERSIONS)
async def test_nothing_is_left_of_a_failed_attempts_reason(tmp_path, version):
    secret = Secret()
    with with_own_server(tmp_path, version) as bridge:
        async with bridge.connect("alice") as alice, bridge.admin() as admin:
            asked = await alice.ask("dave", "Try.", queue=True, retries=1, wait_seconds=0)
            await fail_with(secret, bridge, "dave", asked.request_id)
            assert secret.on_disk(tmp_path) == {"failure", "failedmodel"}
            assert (await admin.erase(asked.request_id)).ok
            assert secret.on_disk(tmp_path) == set()
            (stub,) = (await admin.history()).exchanges
            assert [delivery.reason for delivery in stub.deliveries] == [None]


@pytest.mark.parametrize("version", ["oldest", "newest"])
@pytest.mark.lengthy
async def test_nothing_is_left_of_an_old_open_ask_that_retention_has_copied(tmp_path, version):
    secret = Secret()
    with with_own_server(tmp_path, version, history={"max_bytes": 1_000_000}) as bridge:
        async with bridge.connect("alice") as alice, bridge.admin() as admin, store_of(bridge) as store:
            asked = await ask_with(secret, alice, "dave", retries=1)
            await fail_with(secret, bridge, "dave", asked.request_id)
            await store.answered([ask_record("." * 5000) for _ in range(110)])

            async def is_copied_and_purged():
                state = await store.bus.js.state(store.bus.history.stream)
                record = await store.bus.history.stored_ask(asked.request_id)
                return state["first_seq"] > 2 and is_copy(record)

            await eventually(is_copied_and_purged)
            assert "message" in secret.on_disk(tmp_path)
            assert (await admin.erase(asked.request_id)).ok
            assert secret.on_disk(tmp_path) == set()


@pytest.mark.slow
@pytest.mark.parametrize("version", ["oldest", "newest"])
async def test_nothing_is_left_on_any_replica_or_in_its_raft_log(tmp_path, version):
    secret, other = Secret(), Secret()
    with (
        NatsCluster(tmp_path / "nats", binary(version)) as cluster,
        BridgeProcess(tmp_path / "bridge", cluster.url, nats={"replicas": 3}) as bridge,
    ):
        async with bridge.connect("alice") as alice, bridge.admin() as admin:
            async with bare_session(bridge, "bob") as session, bridge.connect("bob", capacity=0) as bob:
                asked = await ask_with(secret, alice)
                await session.next("ask")
                await store_note(bridge, session, asked.request_id, secret.note)
                await answer_with(secret, bob, asked.request_id)
                await exchange_with(other, alice, bob)
            await eventually(lambda: all(secret.on_disk(n.directory) > PLACES for n in cluster.nodes))
            cursor = (await admin.history(order="changed")).cursor
            erased = await eventually(lambda: erase_unless_stalled(admin, asked.request_id), 60)
            assert erased.ok, erased
            await eventually(lambda: not secret.on_disk(tmp_path))
            assert all(other.on_disk(node.directory) == PLACES for node in cluster.nodes)
            assert await texts(admin) == [(other.message, other.answer), ("", None)]
            (changed,) = (await admin.history(order="changed", cursor=cursor)).exchanges
            assert changed.erased
    # A cluster that is new, or short of CPU, stops to elect leaders, which the bridge rightly reports.
    errors = [line for line in bridge.log.splitlines() if "ERROR" in line]
    assert all("is not storing writes: NATS did not confirm" in line for line in errors), bridge.log


@pytest.mark.slow
async def test_replica_that_is_down_is_named(tmp_path):
    with (
        NatsCluster(tmp_path / "nats", binary("newest")) as cluster,
        BridgeProcess(tmp_path / "bridge", cluster.nodes[0].url, nats={"replicas": 3}) as bridge,
    ):
        async with bridge.admin() as admin, store_of(bridge) as store:
            (request_id,) = await store.answered([ask_record("Hello?")])
            await asyncio.to_thread(cluster.nodes[2].stop)
            erased = await admin.erase(request_id)
    assert (erased.ok, erased.error, erased.erased) == (False, "incomplete", [request_id])
    (unreached,) = erased.unreached
    assert unreached.place == "NATS" and "node-3 is down" in unreached.detail


@pytest.mark.parametrize("version", ["oldest", "newest"])
async def test_stream_that_denies_deletes_is_erased_from_reading_and_said_to_keep_the_bytes(
    tmp_path, version
):
    with NatsServer(tmp_path / "nats", binary(version)) as server:
        await load(server.url, "v1", with_leases=False)
        settings = {"queue_ttl_ms": CENTURY_MS, "max_ask_ms": CENTURY_MS}
        with BridgeProcess(tmp_path / "bridge", server.url, **settings) as bridge:
            async with bridge.admin() as admin, store_of(bridge) as store:
                await store.answered([ask_record("Stays.")])
                for request_id in await store.answered([ask_record("Goes."), ask_record("Goes too.")]):
                    erased = await admin.erase(request_id)
                    assert erased.error == "incomplete" and "deny_delete" in erased.unreached[0].detail
                assert (await texts(admin))[-3:] == [("Stays.", "re: Stays."), ("", None), ("", None)]
                assert (await admin.history(search="goes")).exchanges == []
