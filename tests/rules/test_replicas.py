"""On a cluster a bridge follows one replica of history, which can be behind the leader that answers reads."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from bridge.nats.cursor import collect, scan
from bridge.nats.errors import Unavailable
from bridge.relay.callers import Caller
from bridge.store.migrations import format_2
from bridge.store.migrations.parts import Parts

from ..harness.store import ask_record
from ..storage.test_migrations import Format1
from .broker import Consumer
from .test_races import ask, in_a_world


def place_next_consumers_behind(world, monkeypatch, *, count, last):
    """As on nats-server 2.10, such a consumer starts no later than the end of its replica."""
    create, replica = Consumer.__init__, SimpleNamespace(last=last, placed=0)
    replica.since = lambda *query: [one for one in world.history.since(*query) if one.seq <= replica.last]

    def create_behind(consumer, stream, wire, config):
        if stream is world.history and replica.placed < count:
            replica.placed += 1
            stream, config = replica, config | {"opt_start_seq": min(config["opt_start_seq"], last + 1)}
        create(consumer, stream, wire, config)

    monkeypatch.setattr(Consumer, "__init__", create_behind)
    return replica


def follow_a_deposed_leader(world, monkeypatch, relay, seconds, stream="HERMES_HISTORY"):
    """A leader that is cut off goes on telling where a stream ended when it was, and confirms no write."""
    js, last, healed = relay.bus.js, world.broker.streams[stream].log[-1].seq, asyncio.Event()
    attempt = js._attempt

    async def cut_off(subject, *arguments, **options):
        if not subject.startswith("$JS.API."):
            await healed.wait()
        answer = await attempt(subject, *arguments, **options)
        if subject.endswith(f"STREAM.INFO.{stream}") and not healed.is_set():
            answer["state"]["last_seq"] = last
        return answer

    monkeypatch.setattr(js, "_attempt", cut_off)
    monkeypatch.setattr(js, "_committed_at", time.monotonic() - 3)  # no leader is replaced sooner
    asyncio.get_running_loop().call_later(seconds, healed.set)
    world.hold_log(relay, seconds, after=last, stream=stream)


def drop_consumers(world):
    for name in list(world.history.consumers):
        world.history.consumers.pop(name).delete()


async def cancelled_ask(relay):
    request_id = (await ask(relay, "alice", "dave"))["request_id"]
    await relay.perform(Caller(name="alice"), "cancel_ask", {"request_id": request_id})


@in_a_world(queue_ttl_ms=60_000)
async def test_bridge_that_starts_on_a_replica_that_is_behind_has_every_open_ask(world, monkeypatch):
    asked = {(await ask(world.relays[1], "alice", "dave"))["request_id"] for _ in range(40)}
    await cancelled_ask(world.relays[1])
    await world.relays[1].bus.log.save_checkpoint()
    replica = place_next_consumers_behind(world, monkeypatch, count=1, last=10)
    await world.crash(0)
    assert replica.placed and {one.id for one in world.relays[0].asks.all()} == asked


@in_a_world
async def test_records_that_a_replica_gives_a_second_time_reopen_no_ask(world, monkeypatch):
    await cancelled_ask(world.relays[0])
    await asyncio.sleep(0.5)
    replica = place_next_consumers_behind(world, monkeypatch, count=2, last=0)
    drop_consumers(world)
    await asyncio.sleep(0.5)
    replica.last = 1
    await asyncio.sleep(1.5)
    assert replica.placed == 2 and not any(relay.asks.all() for relay in world.relays)


@in_a_world
async def test_bridge_leaves_a_replica_that_stays_behind(world, monkeypatch):
    replica = place_next_consumers_behind(world, monkeypatch, count=2, last=0)
    drop_consumers(world)
    await asyncio.sleep(0.5)
    assert replica.placed == 2 and (await ask(world.relays[0], "alice", "dave"))["status"] == "pending"


@in_a_world(queue_ttl_ms=60_000)
async def test_scan_of_replicas_that_are_behind_gives_every_record_once(world, monkeypatch):
    for _ in range(12):
        await ask(world.relays[0], "alice", "dave")
    js, stream = world.relays[0].bus.js, world.relays[0].bus.history.stream
    for start, stop in ((1, None), (3, 9), (8, None)):
        with monkeypatch.context() as patches:
            replica = place_next_consumers_behind(world, patches, count=3, last=5)
            found = await collect(js, stream, start=start, stop=stop)
        assert replica.placed == 3 and [one.seq for one in found] == list(range(start, stop or 13))


@in_a_world
async def test_scan_fails_rather_than_end_early_if_every_replica_stays_behind(world, monkeypatch):
    await cancelled_ask(world.relays[0])
    place_next_consumers_behind(world, monkeypatch, count=1000, last=1)
    with pytest.raises(Unavailable, match="behind its leader"):
        await collect(world.relays[0].bus.js, world.relays[0].bus.history.stream)


@in_a_world(queue_ttl_ms=60_000)
async def test_scan_ends_though_the_stream_grows_behind_each_read(world, _):
    relay, seqs = world.relays[0], []
    await ask(relay, "alice", "dave")
    async for batch in scan(relay.bus.js, relay.bus.history.stream):
        seqs += [one.seq for one in batch]
        assert len(seqs) < 5
        await ask(relay, "alice", "dave")
    assert seqs[0] == 1


@in_a_world(queue_ttl_ms=60_000)
async def test_migration_that_reads_a_replica_that_is_behind_keeps_every_ask_open(world, monkeypatch):
    bus = world.relays[0].bus
    asks = [ask_record("Its entry was never stored.", "alice", "dave") for _ in range(5)]
    for record in asks:
        await Format1(bus).record(record)
    replica = place_next_consumers_behind(world, monkeypatch, count=1, last=2)
    await format_2.migrate(
        Parts(bus.js, bus.clock, bus.history, bus.deadlines.bucket, bus.presence.bucket, None)
    )
    await bus.log.catch_up()
    assert replica.placed and set(bus.log.state.open) == {record.request_id for record in asks}


async def as_admin(relay, operation, **arguments):
    return await relay.perform(Caller(name="$admin"), operation, arguments)


@in_a_world(replicas=3)
async def test_setting_changed_back_through_a_deposed_leader_is_stored(world, monkeypatch):
    healthy, cut_off = world.relays
    await as_admin(healthy, "add_agent", name="erin")
    await as_admin(healthy, "set_agent", name="erin", trusted=False)
    follow_a_deposed_leader(world, monkeypatch, cut_off, 2, "KV_HERMES_SECRETS")
    await as_admin(healthy, "set_agent", name="erin", trusted=True)
    assert (await as_admin(cut_off, "set_agent", name="erin", trusted=False))["ok"]
    await asyncio.sleep(3)
    assert [relay.directory.agents["erin"].trusted for relay in world.relays] == [False, False]


@in_a_world(replicas=3, queue_ttl_ms=60_000)
async def test_page_of_history_through_a_deposed_leader_skips_no_exchange(world, monkeypatch):
    healthy, cut_off = world.relays
    asked = [(await ask(healthy, "alice", "dave"))["request_id"]]
    follow_a_deposed_leader(world, monkeypatch, cut_off, 2)
    asked += [(await ask(healthy, "alice", "dave"))["request_id"] for _ in range(3)]
    first = await as_admin(healthy, "history", order="newest", limit=1)
    rest = await as_admin(cut_off, "history", order="newest", cursor=first["cursor"])
    assert [one["request_id"] for one in first["exchanges"] + rest["exchanges"]] == asked[::-1]
