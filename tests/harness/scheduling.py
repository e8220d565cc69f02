"""Which tests go to one worker together: those that share a costly fixture."""

from xdist.scheduler import LoadFileScheduling

# Any other folder is split by file. These would start their gateways, or their browser, for each file.
KEPT_WHOLE = ("tests/hermes", "tests/page")


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        file = super()._split_scope(nodeid)
        folder = file.rpartition("/")[0]
        # A folder that is run alone is split too, or the other workers would have nothing to do.
        is_whole = folder in KEPT_WHOLE and any(not other.startswith(folder) for other in self.collection)
        return folder if is_whole else file


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None
