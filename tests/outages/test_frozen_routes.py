"""A NATS node that keeps its clients, but cannot reach the rest of its cluster."""

import asyncio

import pytest

from bridge import BridgeError

from ..harness.bridge import BridgeProcess, eventually
from ..harness.network import routed_cluster
from .signs import ask_once, echo, is_ready, why_not_ready

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.fixture
async def cluster(tmp_path):
    async with routed_cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
async def start(tmp_path):
    async def start(url):
        bridges.append(BridgeProcess(tmp_path / f"bridge-{len(bridges)}", url, nats={"replicas": 3}))
        return await asyncio.to_thread(bridges[-1].start)

    bridges = []
    yield start
    for bridge in bridges:
        await asyncio.to_thread(bridge.stop)
    assert not any("Traceback" in bridge.log for bridge in bridges)


def node_of_the_bridge(cluster):
    (node,) = [node for node in cluster.nodes if node._monitor("/connz")["num_connections"]]
    return node


async def test_bridge_moves_off_a_node_that_is_cut_off(cluster, start):
    bridge = await start(cluster.url)
    async with bridge.connect("alice") as alice, bridge.connect("bob") as bob:
        bob.on_ask(echo)
        assert (await alice.ask("bob", "before")).answer == "before"
        node = node_of_the_bridge(cluster)
        cluster.freeze_routes(node)
        await eventually(lambda: f"Moving from NATS at 127.0.0.1:{node.port}" in bridge.log, 60)
        await eventually(lambda: is_ready(bridge), 60)
        assert (await alice.ask("bob", "during")).answer == "during"

        later = await start(
            ",".join([node.url] * 20 + [cluster.url])
        )  # it all but surely tries that node first
        async with later.connect("carol") as carol:
            assert (await carol.ask("bob", "later")).answer == "later"
    assert "lost acknowledged" not in bridge.log + later.log


async def test_bridge_that_cannot_move_is_not_ready_and_calls_nobody_offline(cluster, start):
    node, other, _ = cluster.nodes
    stuck, elsewhere = await start(node.url), await start(other.url)
    async with stuck.connect("alice") as alice, elsewhere.connect("bob") as bob:
        bob.on_ask(echo)

        async def bob_answers():
            return (await alice.ask("bob", "hello")).answer == "hello"

        await eventually(bob_answers)
        cluster.freeze_routes(node)
        await eventually(lambda: why_not_ready(stuck))
        # The second ask comes after the other bridge's lease would have lapsed.
        for _ in range(2):
            assert (await ask_once(alice, "during", "bob", queue=False))["status"] == "unavailable"
        assert (await ask_once(alice, "during", "carol", queue=False))["status"] == "unavailable"
        with pytest.raises(BridgeError) as raised:
            await alice.call("carol", "anything")
        assert raised.value.code == "UNAVAILABLE"
        assert not await is_ready(stuck)
        cluster.thaw_routes()
        await eventually(lambda: is_ready(stuck), 90)
        await eventually(bob_answers, 60)
    assert "lost acknowledged" not in stuck.log + elsewhere.log
