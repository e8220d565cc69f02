"""The faults that take a detour through NATS or a process id do strike what they name."""

import asyncio

import nats
import pytest
from nats.js.errors import KeyNotFoundError

from ..harness.bridge import BridgeProcess, agent, eventually
from ..harness.nats import NatsServer
from .deleter import Deleter
from .journal import Journal
from .own_server import OwnServer, url_of
from .plan import Fault
from .store import read_store
from .striker import Member, Striker

ASKS = 1000  # as many records as make a checkpoint, and as many asks as one agent may have open
LIMITS = {"asks_per_minute": 10**6}


@pytest.fixture(params=["own server", "shared server"])
def bridge(request, tmp_path):
    if request.param == "own server":
        with BridgeProcess(tmp_path, limits=LIMITS) as started:
            yield started
    else:
        with (
            NatsServer(tmp_path / "nats") as server,
            BridgeProcess(tmp_path, server.url, limits=LIMITS) as started,
        ):
            yield started


@pytest.mark.lengthy
async def test_open_asks_outlast_a_kill_with_the_deadlines_and_the_checkpoint_deleted(bridge, tmp_path):
    async def has_checkpoint():
        try:
            return await (await js.key_value("HERMES_PRESENCE")).get("checkpoint.asks")
        except KeyNotFoundError:
            return False

    async def quiet(_error):
        pass

    is_own = "url" not in bridge.settings["nats"]
    url = url_of(bridge) if is_own else bridge.settings["nats"]["url"]
    async with bridge.connect("alice") as alice:
        await asyncio.gather(*(alice.ask("bob", f"{n}", queue=True, wait_seconds=0) for n in range(ASKS)))
    async with await nats.connect(url, reconnect_time_wait=0.5, error_cb=quiet) as connection:
        js, server = connection.jetstream(), OwnServer(bridge, connection) if is_own else None
        await eventually(has_checkpoint)
        created = (await js.stream_info("KV_HERMES_DEADLINES")).created
        striker = Striker(
            {"bridge": [Member(bridge, [])]}, None, Deleter(connection), Journal(tmp_path), server
        )
        await striker.strike(Fault(0, "store", [0], "deletion", 0))
        await striker.strike(Fault(0, "bridge", [0], "kill", 0, is_joint=is_own, forgets=True))
        await eventually(lambda: connection.is_connected)
        assert (await js.stream_info("KV_HERMES_DEADLINES")).created > created
    assert striker.hits["checkpoints deleted"] == 1
    assert len((await read_store(url)).open) == ASKS
    async with bridge.connect("alice") as alice:
        assert (await alice.ask("bob", "one too many", queue=True, wait_seconds=0)).status == "rate_limited"


async def test_failed_start_is_recorded_with_its_cause_and_tried_again(tmp_path):
    class BadConfigOnce(BridgeProcess):
        def launch(self):
            self.write_config(agents=agents_at_each_start.pop(0))
            super().launch()

    agents_at_each_start = [[agent("alice")], "nobody", [agent("alice")]]
    with BadConfigOnce(tmp_path) as bridge:
        striker = Striker({"bridge": [Member(bridge, [])]}, None, None, Journal(tmp_path))
        await striker.strike(Fault(0, "bridge", [0], "kill", 0))
        assert bridge.is_ready()
    [(part, last_line)] = striker.failed_starts
    assert part == "bridge" and "expected a list" in last_line
