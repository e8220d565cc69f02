"""Orders of events that are too narrow to meet by chance on a real server."""

import asyncio

from bridge.relay.asks.tracker import ORPHAN_SECONDS
from bridge.relay.callers import Caller

from .broker import Consumer
from .timewarp import Timewarp
from .world import MAX_ASK, World


def in_a_world(scenario):
    def test(monkeypatch):
        warp = Timewarp()
        world = World(warp.dice)
        try:
            warp.run(world.open())
            warp.run(scenario(world, monkeypatch))
            assert world.alarms.raised == []
        finally:
            warp.run(world.close())
            warp.loop.close()

    return test


async def ask(relay, sender, to, **options):
    arguments = {"to": to, "message": "?", "queue": True, "wait_seconds": 0, **options}
    return await relay.perform(Caller(name=sender), "ask_agent", arguments)


@in_a_world
async def test_feed_goes_on_when_the_server_drops_a_pull_without_a_word(world, monkeypatch):
    monkeypatch.setattr(Consumer, "_expire", lambda self: setattr(self, "_inbox", None))
    for _ in range(3):
        asked = await ask(world.relays[0], "alice", "dave")
        await asyncio.sleep(0.5)
        assert asked["request_id"] in world.relays[1].ledger.asks
        await asyncio.sleep(0.7)
    assert len(world.broker.streams["KV_HERMES_DEADLINES"].consumers) == 2


@in_a_world
async def test_deadlock_is_refused_at_once_by_a_bridge_whose_feed_is_behind(world, monkeypatch):
    here, behind = world.relays
    monkeypatch.setattr(behind.bus.deadlines.bucket, "_apply", lambda *_: None)
    link = await ask(here, "alice", "carol")
    for sender, to in (("carol", "dave"), ("dave", "alice")):
        link = await ask(here, sender, to, parent_id=link["request_id"])
    assert (await ask(behind, "alice", "carol", parent_id=link["request_id"]))["status"] == "deadlock"


@in_a_world
async def test_ask_that_is_failed_as_never_stored_is_not_delivered_when_its_record_lands(world, monkeypatch):
    taker, late = world.relays
    landing = asyncio.Event()
    begin = taker.bus.history.begin

    async def held_up(record):
        await landing.wait()
        return await begin(record)

    def slow_to_end(history):
        end = history.end

        async def after_the_record(outcome):
            landing.set()
            await asyncio.sleep(0.5)
            return await end(outcome)

        monkeypatch.setattr(history, "end", after_the_record)

    monkeypatch.setattr("bridge.relay.asks.rules.expires_at", lambda ask, config: 2**62)
    monkeypatch.setattr(taker.bus.history, "begin", held_up)
    slow_to_end(taker.bus.history)
    slow_to_end(late.bus.history)
    outcome = await ask(taker, "alice", "carol", wait_seconds=ORPHAN_SECONDS + 10)
    assert outcome["status"] in ("failed", "expired")
    assert not world.deliveries


@in_a_world
async def test_reconnecting_does_not_keep_a_silent_ask_open_but_heartbeats_do(world, monkeypatch):
    bot, relay = world.bots["bob@2"], world.relays[1]
    silent, alive = [(await ask(relay, "alice", "bob@2"))["request_id"] for _ in range(2)]
    for _ in range(MAX_ASK - 2):
        await asyncio.sleep(1)
        relay.heartbeats.beat("bob", alive, None)
        bot.disconnect()
        await bot.connect(relay)
    assert [(end["request_id"], end["status"]) for end in world.records("end")] == [(silent, "timeout")]


@in_a_world
async def test_bridge_that_is_cut_off_does_not_claim_that_an_ended_ask_goes_on(world, monkeypatch):
    here, cut_off = world.relays
    arguments = {"request_id": (await ask(here, "alice", "carol"))["request_id"], "wait_seconds": 0}
    await asyncio.sleep(0.5)
    cut_off.bus.wire.up.clear()
    await here.perform(Caller(name="alice"), "cancel_ask", arguments)
    outcome = await cut_off.perform(Caller(name="alice"), "wait_for_answer", arguments)
    assert outcome["status"] == "pending" and "not known if it has ended" in outcome["detail"]
