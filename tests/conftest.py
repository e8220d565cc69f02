"""A test module shares one nats-server. Each test's bridges have a prefix, and so streams, of their own."""

import gc
import itertools
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import pytest_asyncio

from bridge.cli.importing import kept_from_collector
from bridge.client.logins import config_home

from .harness.bridge import BridgeProcess
from .harness.nats import NatsServer
from .harness.transports import TRANSPORTS, open_doors

pytest_plugins = ["tests.installed.selection", "tests.harness.second_server", "tests.harness.scheduling"]
BridgeProcess.may_fork = True


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The collector would scan all that was imported again and again, and stall a test each time."""
    gc.set_threshold(20_000, 20, 100)  # as in `serve`
    with kept_from_collector():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def no_saved_logins(tmp_path_factory):
    """No test, or program that it starts, sees this machine's logins. pip still finds its settings."""
    home = tmp_path_factory.mktemp("config")
    (home / "pip").symlink_to(config_home() / "pip")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(home))
        yield


@pytest.fixture(scope="module")
def nats_server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as server:
        yield server


@pytest.fixture
def start_bridge(tmp_path, nats_server):
    """`start_bridge(**settings)` starts a bridge. Those of one test work together."""
    prefix, numbers, started = f"t{secrets.token_hex(4)}", itertools.count(1), []

    def start(**settings):
        settings["nats"] = {"prefix": prefix, **settings.get("nats", {})}
        bridge = BridgeProcess(tmp_path / f"bridge-{next(numbers)}", nats_server.url, **settings)
        started.append(bridge)
        return stack.enter_context(bridge)

    with ExitStack() as stack:
        yield start
    for bridge in started:
        assert "Traceback" not in bridge.log, bridge.log


@pytest.fixture(scope="module")
def shared_bridge(tmp_path_factory):
    """One bridge with default settings and its own nats-server, for tests that leave it as they found it."""
    with BridgeProcess(tmp_path_factory.mktemp("bridge")) as bridge:
        yield bridge
    assert "Traceback" not in bridge.log, bridge.log


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def doors(request, tmp_path_factory):
    """Every transport, with the module's `SETTINGS`. The module sets `pytestmark = module_loop`."""
    settings = getattr(request.module, "SETTINGS", {})
    async with open_doors(tmp_path_factory.mktemp("doors"), **settings) as opened:
        yield opened


@pytest.fixture(params=TRANSPORTS)
def door(request, doors):
    return doors[request.param]


@pytest.fixture
def small_disk(tmp_path):
    """A 64 MiB tmpfs. It is mounted in a helper's own namespace, so it goes when the helper does."""
    place = tmp_path / "disk"
    place.mkdir()
    script = 'mount -t tmpfs -o size=64m tmpfs "$0" && echo mounted && read -r _'
    if not shutil.which("unshare"):
        pytest.skip("mounting a small file system needs unshare")
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, place]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as helper:
        if helper.stdout.readline() != b"mounted\n":
            pytest.skip("mounting is not allowed here")
        yield Path(f"/proc/{helper.pid}/root{place}")
