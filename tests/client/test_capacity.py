"""An instance that ceases to take asks, and keeps those that it has."""

import pytest

from tests.harness.bridge import eventually

from .test_reconnect import Worker


async def is_online(client, name):
    return next(each.online for each in await client.list_agents() if each.name == name)


@pytest.mark.lengthy
async def test_only_an_instance_that_has_its_ask_keeps_it_at_a_capacity_of_0(start_bridge):
    one, two = (start_bridge(reconnect_grace_ms=4000) for _ in range(2))
    worker = Worker()
    async with one.connect("alice", capacity=0) as alice, two.connect("bob") as bob:
        bob.on_ask(worker)
        await eventually(lambda: is_online(alice, "bob"))
        kept = await alice.ask("bob", "Keep this.", wait_seconds=0)
        await eventually(lambda: worker.runs)
        bob.set_capacity(0)

        async def is_offline():
            return not await is_online(alice, "bob")

        await eventually(is_offline)
        async with two.connect("carol", instance="same") as carol:
            carol.on_ask(worker)
            await eventually(lambda: is_online(alice, "carol"))
            lost = await alice.ask("carol", "Drop this.", wait_seconds=0)
            await eventually(lambda: len(worker.runs) == 2)
        async with two.connect("carol", instance="same", capacity=0):
            assert (await alice.wait_for_answer(lost.request_id)).status == "agent_disconnected"
        assert (await alice.ask("bob", "And this?")).status == "agent_offline"
        worker.go.set()
        assert (await alice.wait_for_answer(kept.request_id)).ok and len(worker.runs) == 2
        bob.set_capacity(1)
        await eventually(lambda: is_online(alice, "bob"))
