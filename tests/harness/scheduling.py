"""Which tests go to one worker together: those that share a costly fixture."""

from xdist.scheduler import LoadFileScheduling

# Any other folder is split by file. Every worker that took a file of this one would start its two gateways.
HERMES = "tests/hermes/"


class Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return HERMES if nodeid.startswith(HERMES) else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None
