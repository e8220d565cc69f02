import subprocess

import pytest

from bridge.bus.embedded.binary import find

from ..chaos.run import Run


@pytest.mark.slow
@pytest.mark.timeout(480)
async def test_short_chaos_run_keeps_every_promise(tmp_path):
    # A 2.9 node that is paused while it leads can skip acknowledged writes: see docs/chaos.md.
    sound = b"v2.9." not in subprocess.check_output([find(), "--version"])
    report = await Run(tmp_path, seed=1, count=400, nats_pauses=sound).perform()
    assert report.violations == []
    assert report.statuses.total() == 400
    assert {part for part, _ in report.faults} == {"nats", "bridge", "bot"}
