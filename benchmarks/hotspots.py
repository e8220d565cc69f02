"""Where the bridge's CPU goes at concurrency 64, sampled by py-spy (`pip install py-spy`; needs root)."""

import argparse
import asyncio
import collections
import re
import sys
import tempfile
from pathlib import Path

from . import rigs
from .load import drive, run, table


async def main(path, by, seconds):
    with rigs.bridge_process() as bridge, tempfile.NamedTemporaryFile("r") as samples:
        async with getattr(rigs, path)(bridge) as rig:
            await drive(rig, 2000, 64)
            options = f"record -f raw -r 200 --nonblocking -d {seconds} -p {bridge.pid} -o {samples.name}"
            spy = await asyncio.create_subprocess_exec(
                Path(sys.executable).with_name("py-spy"), *options.split(), stdout=asyncio.subprocess.DEVNULL
            )
            while spy.returncode is None:
                last = await drive(rig, 2000, 64)
        shares = collections.Counter()
        for line in samples:
            stack, _, count = line.rpartition(" ")
            if leaf := re.search(r"([^;]+) \(([^;:]+):\d+\)$", stack):
                function, file = leaf.groups()
                shares[f"{file} {function}" if by == "function" else file] += int(count)
    cpu_ms = {name: round(ms, 2) for name, ms in last.cpu_ms.items()}
    print(f"{last.per_second:,.0f} asks/s; CPU ms an ask: {cpu_ms}\n")
    table(["Where", "Share"], [[name, f"{n / shares.total():.1%}"] for name, n in shares.most_common(45)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", choices=["acp", "mcp", "mcp_2026", "a2a"])
    parser.add_argument("--by", choices=["file", "function"], default="file")
    parser.add_argument("--seconds", type=int, default=15)
    run(main(**vars(parser.parse_args())))
