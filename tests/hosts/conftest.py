import asyncio
from types import SimpleNamespace

import pytest_asyncio

from .host import host


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def alice(shared_bridge, tmp_path_factory):
    """One host for a module: its `tools`, its working `directory`, and its `parent_file`."""
    directory = tmp_path_factory.mktemp("work").resolve()
    parent_file = tmp_path_factory.mktemp("state") / "parent"
    ready, done = asyncio.Future(), asyncio.Event()

    async def run():  # the SDK is entered and left in one task
        env = {"HERMES_BRIDGE_PARENT_FILE": str(parent_file)}
        async with host(shared_bridge, "alice", directory, env=env) as tools:
            ready.set_result(tools)
            await done.wait()

    task = asyncio.create_task(run())
    await asyncio.wait([ready, task], return_when=asyncio.FIRST_COMPLETED)
    yield SimpleNamespace(
        tools=(task if task.done() else ready).result(), directory=directory, parent_file=parent_file
    )
    done.set()
    await task
