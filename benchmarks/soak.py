"""Memory from ask 20,000 to ask 200,000, with history capped at 20,000."""

from . import rigs
from .load import drive, memory_mb, run, table

STEP = 20_000


async def main():
    samples = []
    with rigs.bridge_process(history={"max_asks": STEP}) as bridge:
        async with rigs.acp(bridge) as rig:
            for _ in range(10):
                samples.append(((await drive(rig, STEP, 64)).per_second, memory_mb(rig)))
    first = samples[0][1]
    table(
        ["Asks", "Asks/s", "Bridge, MB", "NATS, MB"],
        [
            [f"{STEP * step:,}", f"{rate:,.0f}", *(f"{mb[p]:.0f} ({mb[p] / first[p] - 1:+.0%})" for p in mb)]
            for step, (rate, mb) in enumerate(samples, 1)
        ],
    )


if __name__ == "__main__":
    run(main())
