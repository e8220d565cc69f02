"""A store is brought to today's format once, by one bridge, whatever interrupts that."""

import asyncio
import json
import random
from contextlib import asynccontextmanager
from unittest import mock

import nats
import pytest
from msgspec.structs import replace

from bridge.nats.cursor import collect
from bridge.nats.errors import StartupError
from bridge.store.disk import Disk
from bridge.store.migrations import format_2, migrator
from bridge.store.records import FORMAT, Claim, Format

from ..erasing.secret import Secret
from ..harness.asks import bare_session
from ..harness.bridge import BridgeProcess, eventually
from ..harness.migrating import (
    migrate_killed_at_each_step,
    migrate_until,
    own_server,
    short_leases,
    unopened_bus,
)
from ..harness.nats import NatsServer, binary
from ..harness.store import ask_record, end_record, store_of
from .test_format_1 import CENTURY_MS, load

VERSIONS = ["oldest", "newest"]
PATIENCE = dict.fromkeys(("queue_ttl_ms", "max_ask_ms"), CENTURY_MS)


class Format1:
    """Writes as a bridge of format 1 did, to a store that has no format number."""

    def __init__(self, bus):
        self.bus = bus
        self.bucket = bus.deadlines.bucket

    async def record(self, ask, **headers):
        headers = {"Hermes-Parties": f"{ask.sender} {ask.to}", **headers}
        return await self.bus.js.append(self.bus.subjects.ask(ask.request_id), ask.encode(), headers)

    async def outcome(self, end, **headers):
        headers = {"Hermes-Parties": f"{end.sender} {end.to}", **headers}
        await self.bus.js.append(self.bus.subjects.end(end.request_id), end.encode(), headers)

    async def accept(self, message):
        ask = ask_record(message)
        await self.bucket.put(ask.request_id, ask.entry().encode())
        await self.record(ask)
        return ask

    async def claim(self, ask, number, **fields):
        claim = Claim(number=number, at=ask.started_at, **fields)
        await self.bucket.put(f"{ask.request_id}.{number}", claim.encode())

    async def renew_lease(self):
        await self.bus.presence.bucket.put("lease.old", b'{"v":1}')


@asynccontextmanager
async def format_1(bridge, server=None):
    async with unopened_bus(bridge, server) as bus:
        bus.migrator.run = mock.AsyncMock()
        await bus.open()
        yield Format1(bus)


async def migrate(bridge):
    async with unopened_bus(bridge) as bus:
        await bus.open()


@pytest.fixture
def bridge(tmp_path):
    """Not yet started, on a server of its own."""
    with NatsServer(tmp_path / "nats") as server:
        bridge = BridgeProcess(tmp_path / "bridge", server.url, **PATIENCE)
        yield bridge
        if bridge.process:
            bridge.stop()
            assert "Traceback" not in bridge.log, bridge.log


async def given(bridge):
    """Return each message and attempt that bob gets, up to a new ask that marks the end."""
    found = []
    async with (
        bridge.connect("alice", capacity=0) as alice,
        bare_session(bridge, "bob", instance_id="one") as bob,
    ):
        await alice.ask("bob", "last", queue=True, wait_seconds=0)
        while (frame := await bob.next("ask"))["message"] != "last":
            found.append((frame["message"], frame["attempt"]))
    return found


async def test_what_was_open_is_open_and_what_had_ended_is_not_run_again(bridge):
    async with format_1(bridge) as old:
        await old.accept("listed")
        await old.record(ask_record("with no entry"))
        stray = ask_record("stray copy")
        await old.record(stray, **{"Hermes-Copy-Of": "1"})
        lost = await old.accept("ended, and its outcome lost")
        old.bucket.delete(lost.request_id, b"%d" % lost.started_at)
        withheld = await old.accept("withheld with no status")
        await old.claim(withheld, 1)
        reused = await old.accept("under a reused key")
        await old.claim(reused, 1, instance="other", session_id="s", order=reused.order - 5000)
        earlier = replace(reused, started_at=reused.started_at - 5)
        await old.outcome(end_record(earlier).stub(), **{"Hermes-Erased": "true"})
        late = ask_record("failed before its record came")
        await old.outcome(end_record(late, status="failed"))
        await old.record(late)
        await old.bus.js.append(old.bus.subjects.ask(ask_record("damaged").request_id), b"{")
    await asyncio.to_thread(bridge.start)
    assert await given(bridge) == [("listed", 1), ("with no entry", 1), ("under a reused key", 1)]
    async with bridge.connect("alice", capacity=0) as alice:
        assert "lost its outcome" in (await alice.wait_for_answer(lost.request_id)).reason
        assert (await alice.wait_for_answer(withheld.request_id)).status == "expired"
        assert (await alice.wait_for_answer(late.request_id)).status == "failed"
        assert (await alice.wait_for_answer(stray.request_id)).status == "unknown_request"


async def test_later_starts_read_only_the_open_asks_and_the_old_keys_go(bridge):
    async with format_1(bridge) as old:
        ask = await old.accept("open")
        await old.claim(ask, 1, instance="one", session_id="s")
        for _ in range(50):
            await old.outcome(end_record(await old.accept("ended"), "Done."))
        js, stream = old.bus.js, old.bus.history.stream
        await js.api(f"STREAM.UPDATE.{stream}", await js.config(stream) | {"max_msgs_per_subject": 1})
    await migrate(bridge)
    async with unopened_bus(bridge) as bus:
        await bus.open()
        await bus.follow()
        assert (list(bus.log.state.open), bus.log.records_read) == ([ask.request_id], 2)
        assert (await bus.js.config(stream))["max_msgs_per_subject"] == -1

        async def is_swept():
            return list(bus.deadlines.bucket.values) == [ask.request_id]

        await eventually(is_swept)


async def test_older_bridge_that_is_alive_stops_the_start_and_nothing_is_changed(bridge):
    async with format_1(bridge) as old:

        async def live():
            while True:
                await old.renew_lease()
                await asyncio.sleep(0.2)

        await old.renew_lease()
        living = asyncio.create_task(live())
        for _ in ("on an empty store", "and on a used one"):
            with pytest.raises(StartupError, match=r"earlier release is running.*stop every bridge"):
                await migrate(bridge)
            await old.accept("queued")
        async with unopened_bus(bridge) as command:
            await command.open(migrate=False)
            assert await command.migrator.stored_format() == 1
        assert (await old.bus.js.state(old.bus.history.stream))["messages"] == 2
        living.cancel()
        old.bus.presence.bucket.delete("lease.old")
    await asyncio.to_thread(bridge.start)
    assert await given(bridge) == 2 * [("queued", 1)]
    assert "Waiting" not in bridge.log


async def test_older_bridge_that_wakes_in_the_middle_is_noticed_and_what_it_delivers_counts(bridge):
    async with format_1(bridge) as old:
        ask = await old.accept("delivered meanwhile")

        async def migrate_and_wake(parts):
            await format_2.migrate(parts)
            await old.renew_lease()
            await old.claim(ask, 1, instance="one", session_id="s")

        with (
            mock.patch.dict(migrator._MIGRATIONS, {2: migrate_and_wake}),
            pytest.raises(StartupError, match="earlier release is running"),
        ):
            await migrate(bridge)
    with short_leases():
        await migrate(bridge)
    await asyncio.to_thread(bridge.start)
    assert await given(bridge) == [("delivered meanwhile", 2)]


async def test_of_bridges_that_start_together_one_migrates_however_long_it_takes(bridge):
    async with format_1(bridge) as old:
        await old.accept("queued")
    runs = []

    async def slow(parts):
        runs.append(parts)
        await asyncio.sleep(2.5)
        await format_2.migrate(parts)

    with short_leases(2), mock.patch.dict(migrator._MIGRATIONS, {2: slow}):
        await asyncio.gather(*(migrate(bridge) for _ in range(3)))
    assert len(runs) == 1


async def test_store_that_has_lost_its_number_is_migrated_again_beside_a_live_bridge(bridge):
    await asyncio.to_thread(bridge.start)
    async with bridge.connect("alice", capacity=0) as alice, store_of(bridge) as store:
        await alice.ask("bob", "queued", queue=True, wait_seconds=0)
        await store.bus.js.purge("KV_HERMES_SECRETS", subject="$KV.HERMES_SECRETS.format")
        assert await store.bus.migrator.stored_format() == 1
        await migrate(bridge)
        assert await store.bus.migrator.stored_format() == FORMAT
        assert (await store.bus.js.state(store.bus.history.stream))["messages"] == 1
    assert await given(bridge) == [("queued", 1)]


async def test_later_format_is_refused_and_left_alone(bridge):
    async with format_1(bridge) as later:
        await later.bus.roster.bucket.put("format", Format(format=FORMAT + 1).encode())
        await later.bus.js.api(f"STREAM.DELETE.{later.bus.index.stream}")
        files = "--config", bridge.config_path, "--data-dir", bridge.data_dir
        for command in (("serve", "--port", str(bridge.port)), ("doctor",)):
            done = await bridge.cli(*command, *files)
            said = " ".join((done.stdout + done.stderr).decode().split())
            assert (
                done.returncode and f"The store has format {FORMAT + 1}" in said and "Traceback" not in said
            )
        assert later.bus.index.stream not in (await later.bus.js.api("STREAM.NAMES"))["streams"]


async def of_release_1_0(tmp_path, version, secret):
    """Return a bridge, not yet started, whose history denies deletes; and an ended ask's id."""
    env = {"HERMES_BRIDGE_NATS_SERVER": str(binary(version))}
    bridge = BridgeProcess(tmp_path, env=env, history={"max_age_days": 36_500}, **PATIENCE)
    async with own_server(bridge, binary(version)) as server:
        await load(server.url)
        async with format_1(bridge, server) as old, await nats.connect(server.url) as connection:
            ask = await old.accept(secret.message)
            await old.outcome(end_record(ask, secret.answer))
            for _ in range(25):  # more than the server sends without an acknowledgement
                await old.outcome(end_record(await old.accept(random.randbytes(400_000).hex()), "Large."))
            await old.bus.js.purge("HERMES_HISTORY", before=3)
            sink = await connection.jetstream().pull_subscribe("hermes.log.>", "postgres")
            for message in await sink.fetch(4):
                await message.ack_sync()
    return bridge, ask.request_id


async def history_of(bridge, version):
    async with own_server(bridge, binary(version)) as server, format_1(bridge, server) as old:
        js = old.bus.js
        place = (await js.api("CONSUMER.INFO.HERMES_HISTORY.postgres"))["ack_floor"]["stream_seq"]
        # After a kill, nats-server 2.10 can bring back the two records that were purged.
        return await collect(js, "HERMES_HISTORY", start=3), place, await js.config("HERMES_HISTORY")


@pytest.mark.lengthy
@pytest.mark.parametrize("version", VERSIONS)
async def test_history_that_denied_deletes_is_the_same_after_kills_and_can_be_erased_from(tmp_path, version):
    bridge, request_id = await of_release_1_0(tmp_path, version, secret := Secret())
    records, place, config = await history_of(bridge, version)
    assert config["deny_delete"] and place == 6

    steps = await migrate_killed_at_each_step(bridge, binary(version))
    assert {"$JS.API.STREAM.DELETE.HERMES_HISTORY (empty)", "$JS.SNAPSHOT.RESTORE (empty)"} <= set(steps)
    after, place_after, config = await history_of(bridge, version)
    assert (after[: len(records)] == records, place_after, config["deny_delete"]) == (True, place, False)
    assert len(after) == len(records) + 3  # one restatement for each open ask
    assert not (bridge.data_dir / "history.snapshot").exists()

    assert secret.on_disk(tmp_path) == {"message", "answer"}
    with bridge:
        async with bridge.admin() as admin:
            assert (await admin.erase(request_id)).ok
    assert secret.on_disk(tmp_path) == set()


@pytest.mark.parametrize("version", VERSIONS)
async def test_history_is_not_made_anew_without_room_nor_over_newer_records(tmp_path, version):
    bridge, program = BridgeProcess(tmp_path, **PATIENCE), binary(version)
    async with own_server(bridge, program) as server:
        await load(server.url)
    with short_leases():
        with (
            mock.patch.object(Disk, "free_bytes", return_value=1000),
            pytest.raises(StartupError, match="room"),
        ):
            await migrate_until(bridge, program, lambda step: False)
        await migrate_until(bridge, program, lambda step: "STREAM.RESTORE" in step)
        async with own_server(bridge, program) as server, format_1(bridge, server) as old:
            await old.accept("after going back to the earlier release")
        with pytest.raises(StartupError, match="has written to the store since"):
            await migrate_until(bridge, program, lambda step: False)
    with (bridge.data_dir / "history.snapshot").open("rb") as kept:
        assert json.loads(kept.readline())["state"]["messages"] == 17


@pytest.mark.parametrize("version", VERSIONS)
async def test_history_that_was_purged_to_its_end_keeps_its_sequence(tmp_path, version):
    bridge = BridgeProcess(tmp_path)
    async with own_server(bridge, binary(version)) as server:
        await load(server.url)
        async with format_1(bridge, server) as old:
            await old.bus.js.purge("HERMES_HISTORY")
        async with unopened_bus(bridge, server) as bus:
            with short_leases():
                await bus.open()
            info = await bus.js.api("STREAM.INFO.HERMES_HISTORY")
    assert (info["state"]["last_seq"], info["config"]["deny_delete"]) == (17, False)
