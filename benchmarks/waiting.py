"""Memory with 10,000 asks delivered and their callers waiting."""

import asyncio

from bridge.edge.mcp.shortcut import QUICK_SECONDS

from . import rigs
from .load import Gate, memory_mb, run, table

WAITING = 10_000


async def measure(path):
    gate = Gate()
    with rigs.bridge_process() as bridge:
        door = rigs.mcp(bridge, hold=gate.hold) if path == "MCP" else rigs.acp(bridge, handler=gate.handler)
        async with door as rig:
            idle = sum(memory_mb(rig).values())
            tasks = await gate.fill(rig, WAITING)
            await asyncio.sleep(
                QUICK_SECONDS + 15
            )  # every MCP call streams, and every ask has had a heartbeat
            full = memory_mb(rig)
            await gate.release(tasks)
    return [path, *(f"{mb:.0f}" for mb in (idle, sum(full.values()), full["bridge"], full["nats"]))]


async def main():
    head = ["Path", "Idle, MB", f"{WAITING:,} waiting, MB", "Bridge", "NATS"]
    table(head, [await measure("MCP"), await measure("ACP")])


if __name__ == "__main__":
    run(main())
