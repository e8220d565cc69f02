"""Running a store's migration in this process, where it can be stopped at an exact step."""

import asyncio
import os
import re
import signal
from contextlib import asynccontextmanager, contextmanager
from unittest import mock

from bridge.config import load
from bridge.embedded.server import OwnServer
from bridge.store.bus import Bus
from bridge.store.migrations import lock

_STEP = re.compile(
    r".*\.log\..*|\$JS\.API\.STREAM\.(UPDATE|SNAPSHOT|DELETE|RESTORE)\..*|\$JS\.SNAPSHOT\.RESTORE"
    r"|\$KV\.\w+\.(migration|checkpoint\.asks|format)"
)


@contextmanager
def short_leases(seconds=0.05):
    with mock.patch.multiple(lock, LEASE_SECONDS=seconds, RENEW_SECONDS=seconds / 5):
        yield


@asynccontextmanager
async def own_server(bridge, program):
    """Run the server of a BridgeProcess that is not running."""
    with mock.patch.dict(os.environ, HERMES_BRIDGE_NATS_SERVER=str(program)):
        async with OwnServer(load(bridge.config_path), bridge.data_dir) as server:
            yield server


@asynccontextmanager
async def unopened_bus(bridge, server=None):
    config = load(bridge.config_path)
    bus = Bus(config, server.url, server.disk) if server else Bus(config, config.nats.url)
    try:
        yield bus
    finally:
        await bus.close()


async def migrate_until(bridge, program, is_last):
    """Kill the bridge and its server just after the step that `is_last` picks. Return it, or None."""
    async with own_server(bridge, program) as server, unopened_bus(bridge, server) as bus:
        publish, last = bus.wire.publish, asyncio.get_running_loop().create_future()

        def publish_while_alive(subject, data, *rest):
            if not last.done():
                publish(subject, data, *rest)
                found = _STEP.match(subject)
                if found and is_last(step := found[0] + ("" if data else " (empty)")):
                    last.set_result(step)

        bus.wire.publish = publish_while_alive
        opening = asyncio.create_task(bus.open())
        await asyncio.wait([opening, last], timeout=60, return_when=asyncio.FIRST_COMPLETED)
        if not last.done():
            return opening.result()
        opening.cancel()
        await asyncio.wait([opening])
        await asyncio.sleep(0.01)  # the server may or may not have finished the step, as after any kill
        os.kill(server.pid, signal.SIGKILL)
        return last.result()


async def migrate_killed_at_each_step(bridge, program):
    """Start again and again, each time getting one step further. Return the steps."""
    steps = []
    with short_leases():
        while step := await migrate_until(bridge, program, lambda step: step not in steps):
            steps.append(step)
    return steps
