import subprocess

import pytest

from bridge.bus.embedded.binary import find

from ..chaos.run import Run


@pytest.mark.slow
@pytest.mark.timeout(480)
async def test_short_chaos_run_keeps_every_promise(tmp_path):
    # A 2.9 node that is paused or cut off while it leads can skip acknowledged writes: see docs/chaos.md.
    sound = b"v2.9." not in subprocess.check_output([find(), "--version"])
    without = ["majority"] + ([] if sound else ["nats-pauses"])
    # This seed is over within 35 s, and has a partition of each part.
    report = await Run(tmp_path, seed=3, count=400, without=without).perform()
    assert report.violations == []
    assert report.unexplained == []
    assert report.statuses.total() == 400
    assert {part for part, _ in report.faults} == {"nats", "bridge", "bot", "greedy"}
    partitioned = {part for part, count in report.stalls.items() if count}
    assert partitioned == {"bridge", "bot"} | ({"nats"} if sound else set())
