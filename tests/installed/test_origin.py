"""The product under test is the wheel in a run with `--installed`, and the checkout in any other."""

import inspect
import multiprocessing
import re
import subprocess
from pathlib import Path

import pytest

import bridge

from ..cli.shell import login, started
from ..harness.bridge import COMMAND, environment, token
from ..harness.tools import ROOT
from .selection import WHEEL

# Python imports this before the program, which then lists every file that it opens.
TRACER = """\
import sys
opened = open(__file__ + ".log", "a", buffering=1)
sys.addaudithook(lambda event, args: event == "open" and print(args[0], file=opened))
"""


@pytest.fixture
def package(request):
    return WHEEL if request.config.getoption("installed") else ROOT / "bridge"


class Trace:
    def __init__(self, directory):
        directory.mkdir()
        (directory / "sitecustomize.py").write_text(TRACER)
        self.env = {"PYTHONPATH": str(directory)}
        self._log = directory / "sitecustomize.py.log"

    def folders(self, name):
        """Return the folders of that name under which the program opened code."""
        found = re.findall(rf"^(.*/{name})/.*\.pyc?$", self._log.read_text(), re.MULTILINE)
        return {Path(folder).resolve() for folder in found}


@pytest.mark.lengthy
async def test_each_program_reads_the_product_under_test_and_no_other(start_bridge, package, tmp_path):
    serve, run, install = (Trace(tmp_path / name) for name in ("serve", "run", "install"))
    served = start_bridge(fresh=True, env=serve.env)
    async with served.connect("alice") as alice:
        with started("run", "--", "cat", **login(served, "bob"), **run.env):
            assert (await alice.ask("bob", "Who reads this?", queue=True)).answer == "Who reads this?"

    home = tmp_path / "hermes"
    home.mkdir()
    (home / "config.yaml").write_text("model: mine\n")
    options = [f"--token={token('carol')}", f"--relay-url={served.ws_url}", f"--data-dir={home}"]
    subprocess.run([*COMMAND, "install", *options], env=environment(**install.env), check=True, timeout=60)

    assert [each.folders("bridge/client") for each in (serve, run, install)] == [{package / "client"}] * 3
    assert install.folders("adapter") == {(WHEEL if package == WHEEL else ROOT) / "adapter"}


def origin():
    return Path(inspect.getfile(bridge)).resolve().parent


def test_a_forked_bridge_has_the_product_under_test(package):
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        assert pool.apply_async(origin).get(60) == package
