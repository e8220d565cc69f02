"""How soon an ask ends, or a bot shows as offline. In virtual time, a busy machine cannot make it late."""

import asyncio

from bridge.edge.acp.liveness import Liveness

from .test_races import ask, in_a_world
from .world import SILENCE


def endings(world):
    return [(end["request_id"], end["status"]) for end in world.records("end")]


@in_a_world
async def test_silence_ends_an_ask_within_a_second_of_its_timeout(world, _):
    request_id = (await ask(world.relays[0], "alice", "bob@2"))["request_id"]
    await asyncio.sleep(SILENCE - 1)
    world.bots["bob@2"].relay.heartbeats.beat("bob", request_id, None)
    await asyncio.sleep(SILENCE - 0.01)
    assert endings(world) == []
    await asyncio.sleep(1)
    assert endings(world) == [(request_id, "timeout")]


@in_a_world(ask_timeout_ms=60_000, queue_ttl_ms=60_000, max_ask_ms=60_000)
async def test_youngest_of_crossed_asks_ends_within_ten_seconds(world, _):
    here, there = world.relays
    bobs, carols = [(await ask(here, "alice", to))["request_id"] for to in ("bob@1", "carol@1")]
    await asyncio.sleep(0.5)
    await ask(here, "bob", "carol@1", parent_id=bobs)
    await asyncio.sleep(0.5)
    youngest = await ask(there, "carol", "bob@1", parent_id=carols)
    await asyncio.sleep(10)
    assert endings(world) == [(youngest["request_id"], "deadlock")]


@in_a_world
async def test_silent_bot_is_reported_within_thirty_seconds(*_):
    reports = []
    Liveness(reports.append, ping=lambda: None)
    await asyncio.sleep(30)
    assert reports == [False]
