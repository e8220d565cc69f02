"""Asks per second beside the last release. The same clients drive both bridges."""

import argparse
import statistics
from contextlib import AsyncExitStack

from tests.released.versions import RELEASED, TODAY

from . import rigs
from .load import interleave, rate, run, spread, table

PATHS = {"ACP": rigs.acp, "MCP": rigs.mcp}


async def main(rounds, asks):
    async with AsyncExitStack() as stack:
        bridges = {
            version: stack.enter_context(rigs.bridge_process(version=version))
            for version in (RELEASED, TODAY)
        }
        measured = {
            (path, version): await stack.enter_async_context(rig(bridge))
            for path, rig in PATHS.items()
            for version, bridge in bridges.items()
        }
        results = await interleave(measured, rounds, asks, 64)
    table(
        ["Path", "Bridge", "Asks/s at 64 (range)", "× released", "Bridge CPU ms an ask"],
        [
            [
                path,
                version,
                spread(rounds),
                f"{rate(rounds) / rate(results[path, RELEASED]):.2f}",
                f"{statistics.median(one.cpu_ms['bridge'] for one in rounds):.2f}",
            ]
            for (path, version), rounds in results.items()
        ],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--asks", type=int, default=2000, help="in each round")
    run(main(**vars(parser.parse_args())))
