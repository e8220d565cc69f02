import nats
import pytest

from tests.harness.nats import NatsCluster, NatsServer


async def test_single_node_config_keeps_a_write_through_a_kill(tmp_path):
    with NatsServer(tmp_path) as server:
        async with await nats.connect(server.url) as client:
            await client.jetstream().add_stream(name="S", subjects=["s"])
            await client.jetstream().publish("s", b"kept")
        server.kill()
        server.start()
        async with await nats.connect(server.url) as client:
            assert (await client.jetstream().get_msg("S", 1)).data == b"kept"


@pytest.mark.slow
async def test_three_node_configs_form_a_cluster_that_holds_three_replicas(tmp_path):
    with NatsCluster(tmp_path) as cluster:
        async with await nats.connect(cluster.url.split(",")) as client:
            info = await client.jetstream(timeout=20).add_stream(name="S", subjects=["s"], num_replicas=3)
            assert len(info.cluster.replicas) == 2
        cluster.nodes[0].kill()
        assert cluster.nodes[0].start().running
