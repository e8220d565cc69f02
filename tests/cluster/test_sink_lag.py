import asyncio
from contextlib import suppress
from unittest import mock

import pytest

from bridge.nats.errors import Unavailable
from bridge.store.history.feed import Feed

from ..harness.bridge import BridgeProcess, eventually
from ..harness.nats import NatsCluster
from ..harness.store import ask_record, store_of


@pytest.mark.slow
async def test_a_sink_whose_consumer_has_no_leader_yet_is_not_reported_as_caught_up(tmp_path):
    with NatsCluster(tmp_path) as cluster, BridgeProcess(tmp_path / "bridge", cluster.nodes[0].url) as bridge:
        async with store_of(bridge) as store:
            await store.answered([ask_record(f"{n}") for n in range(5)])
            for number in range(10):
                feed = Feed(store.bus.js, store.bus.subjects, f"sink-{number}")

                async def first_report(feed=feed):
                    with suppress(Unavailable):
                        return [await feed.lag(30)]

                (lag,), _ = await asyncio.gather(eventually(first_report, 60), feed.ensure())
                assert lag == 10

            feed, attempt = Feed(store.bus.js, store.bus.subjects, "sink-0"), store.bus.js._attempt

            async def uncounted(*arguments, **options):
                answer = await attempt(*arguments, **options)
                return answer and answer | {"num_pending": 0}

            with (
                mock.patch.object(store.bus.js, "_attempt", uncounted),
                pytest.raises(Unavailable, match="count"),
            ):
                await feed.lag(3)

            async def unanswered(*_):
                await asyncio.Event().wait()

            with (
                mock.patch.multiple(store.bus.js, _attempt=uncounted, next=unanswered),
                pytest.raises(Unavailable, match="within 1 s"),
            ):
                await asyncio.wait_for(feed.lag(1), 30)
