"""Which tests go to one worker together, and in what order the workers take them."""

from collections import Counter
from zlib import crc32

import pytest
from xdist.scheduler import LoadFileScheduling

# Any other folder is split by file. These would start their gateways, or their browser, for each file.
KEPT_WHOLE = ("tests/hermes", "tests/page")
# About how many plain tests take as long as one with this mark.
WEIGHTS = {"slow": 20, "lengthy": 5}


def file_of(nodeid):
    return nodeid.partition("::")[0]


def unit_of(nodeid):
    """The file or folder that one worker takes whole."""
    folder = file_of(nodeid).rpartition("/")[0]
    return folder if folder in KEPT_WHOLE else file_of(nodeid)


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        unit = unit_of(nodeid)
        # A folder that is run alone is split too, or the other workers would have nothing to do.
        return unit if any(not other.startswith(unit) for other in self.collection) else file_of(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Put the heaviest units first. xdist goes by the number of tests, so minute-long ones would run last."""
    if hasattr(config, "workerinput"):
        weights = Counter()
        for item in items:
            weights[unit_of(item.nodeid)] += max(
                [1, *(WEIGHTS.get(mark.name, 1) for mark in item.iter_markers())]
            )
        # Break ties by a hash that is the same on every worker. In name order, a folder whose tests
        # mostly wait would take every worker at once.
        order = {unit: (-weight, crc32(unit.encode())) for unit, weight in weights.items()}
        items.sort(key=lambda item: order[unit_of(item.nodeid)])
