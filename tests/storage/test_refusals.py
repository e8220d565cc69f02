"""Which refusals are kept."""

import pytest

from bridge.store.records import RefusalRecord

from ..harness.bridge import BridgeProcess, eventually
from ..harness.nats import NatsServer, binary
from ..harness.store import store_of
from .test_format_1 import load


def refuse(bus, sender, numbers, detail=""):
    for number in numbers:
        bus.refusals.add(RefusalRecord(at=number, sender=sender, to="bob", status="forbidden", detail=detail))


async def kept_through(bus, number):
    async def has_it():
        found = await bus.refusals.recent()
        return found and found[-1].at == number and [(one.sender, one.at) for one in found]

    return await eventually(has_it)


@pytest.mark.parametrize("version", ["oldest", "newest"])
async def test_flood_of_refusals_pushes_out_only_that_agents_own_in_a_store_of_format_1(tmp_path, version):
    with NatsServer(tmp_path / "nats", binary(version)) as server:
        await load(server.url, with_leases=False)
        with BridgeProcess(tmp_path / "bridge", server.url) as bridge:
            async with store_of(bridge) as polling, store_of(bridge) as late:
                bus = polling.bus
                stored = [(one.sender, one.at) for one in await bus.refusals.recent()]
                refuse(bus, "carol", [0])
                refuse(bus, "a.b *", range(1, 300))
                await kept_through(bus, 299)
                refuse(bus, "a.b *", range(300, 521), "\0" * 2000)
                expected = [*stored, ("carol", 0), *(("a.b *", number) for number in range(21, 521))]
                assert stored and await kept_through(bus, 520) == expected
                assert await kept_through(late.bus, 520) == expected
                assert (await bus.js.state(bus.refusals.stream))["bytes"] < 221 * 7000
