"""Only a bridge has a lease. Anyone else who had one could be made the caretaker, and would do no upkeep."""

import secrets

import pytest

from bridge.config import Config
from bridge.nats.errors import NoResponders, StartupError
from bridge.server import Bridge
from bridge.store.presence import Presence

from ..harness.migrating import unopened_bus


async def test_command_that_opens_the_store_takes_no_lease_and_gives_none_back(start_bridge, monkeypatch):
    subjects = []
    async with unopened_bus(start_bridge()) as bus:
        await bus.open(migrate=False)
        (bridges_own,) = await bus.presence.bucket.latest("lease.*")
        assert bus.presence.bridge_id not in bridges_own
        monkeypatch.setattr(bus.wire, "publish", lambda subject, *_: subjects.append(subject))
    assert not [subject for subject in subjects if ".lease." in subject]


async def test_bridge_that_cannot_take_its_lease_says_what_to_check(nats_server, monkeypatch):
    async def fail(_):
        raise NoResponders("Nobody answered")

    monkeypatch.setattr(Presence, "take_lease", fail)
    config = Config(nats={"url": nats_server.url, "prefix": f"t{secrets.token_hex(4)}"})
    with pytest.raises(StartupError, match=r"JetStream is not usable: Nobody answered\. Check that"):
        async with Bridge(config):
            pass
