"""Which tests go to one worker together, and in what order the workers take them."""

from collections import Counter

import pytest
from xdist.scheduler import LoadFileScheduling

# Any other folder is split by file. These would start their gateways, or their browser, for each file.
KEPT_WHOLE = ("tests/hermes", "tests/page")
# About how many plain tests take as long as one with this mark.
WEIGHTS = {"slow": 20, "lengthy": 5}


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        file = super()._split_scope(nodeid)
        folder = file.rpartition("/")[0]
        # A folder that is run alone is split too, or the other workers would have nothing to do.
        is_whole = folder in KEPT_WHOLE and any(not other.startswith(folder) for other in self.collection)
        return folder if is_whole else file


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Put the longest files first. xdist goes by the number of tests, so minute-long ones would run last."""
    if hasattr(config, "workerinput"):
        weights = Counter()
        for item in items:
            weights[item.path] += max([1, *(WEIGHTS.get(mark.name, 1) for mark in item.iter_markers())])
        items.sort(key=lambda item: (-weights[item.path], item.path))
