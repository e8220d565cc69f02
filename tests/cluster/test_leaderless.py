import asyncio
from contextlib import suppress

import pytest

from bridge.config.settings import Nats
from bridge.nats.errors import Unavailable
from bridge.nats.jetstream import JetStream
from bridge.nats.wire import Wire

from ..harness.bridge import eventually
from ..harness.nats import NatsCluster


@pytest.mark.slow
async def test_state_is_not_taken_from_a_replica_that_has_no_leader(tmp_path):
    with NatsCluster(tmp_path) as cluster:
        wire = Wire(cluster.url, Nats())
        await wire.connect()
        running, js = asyncio.create_task(wire.run()), JetStream(wire, replicas=2)
        try:
            await js.ensure("PAIR", ["pair"])
            await js.append("pair", b"")
            assert (await js.state("PAIR"))["last_seq"] == 1
            leader = (await js.info("PAIR"))["cluster"]["leader"]
            next(node for node in cluster.nodes if node.directory.name == leader).kill()

            async def replica_answers():
                with suppress(Unavailable):
                    return not (await js.api("STREAM.INFO.PAIR"))["cluster"].get("leader")

            await eventually(replica_answers, 60)
            with pytest.raises(Unavailable, match="PAIR has no leader"):
                await js.state("PAIR")
        finally:
            running.cancel()
            await asyncio.wait([running])
            await wire.close()
