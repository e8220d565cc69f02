"""Which tests go to one worker together: those that share a costly fixture."""

from xdist.scheduler import LoadFileScheduling

# Any other folder is split by file. These would start their gateways, or their browser, for each file.
KEPT_WHOLE = ("tests/hermes", "tests/page")


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        file = super()._split_scope(nodeid)
        folder = file.rpartition("/")[0]
        return folder if folder in KEPT_WHOLE else file


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None
