"""Only a bridge has a lease. Anyone else who had one could be made the caretaker, and would do no upkeep."""

from ..harness.migrating import unopened_bus


async def test_command_that_opens_the_store_takes_no_lease(start_bridge):
    async with unopened_bus(start_bridge()) as bus:
        await bus.open(migrate=False)
        (bridges_own,) = await bus.presence.bucket.latest("lease.*")
        assert bus.presence.bridge_id not in bridges_own
