"""Asks per second with 1,000 bots connected, and with 10,000 asks open, beside a bridge with neither."""

from contextlib import AsyncExitStack

from tests.harness.bridge import NAMES, agent

from . import rigs
from .load import Gate, interleave, rate, run, spread, table

BOTS = [f"bot-{number}" for number in range(1000)]
OPEN = 10_000


async def main():
    async with AsyncExitStack() as stack:
        enter, agents = stack.enter_async_context, [agent(name) for name in (*NAMES, *BOTS)]
        small = stack.enter_context(rigs.bridge_process())
        peopled = stack.enter_context(rigs.bridge_process(agents=agents))
        laden = stack.enter_context(rigs.bridge_process())
        for name in BOTS:
            await enter(peopled.connect(name))
        gate = Gate()
        waiting = await gate.fill(await enter(rigs.acp(laden, "carol", "dave", gate.handler)), OPEN)
        cases = {"One bot": small, f"{len(BOTS):,} bots connected": peopled, f"{OPEN:,} asks open": laden}
        results = await interleave({name: await enter(rigs.acp(b)) for name, b in cases.items()}, 7, 4000, 64)
        await gate.release(waiting)
    base = rate(results["One bot"])
    rows = [[name, spread(rounds), f"{rate(rounds) / base - 1:+.0%}"] for name, rounds in results.items()]
    table(["ACP", "Asks/s at 64 (range)", "Change"], rows)


if __name__ == "__main__":
    run(main())
