from contextlib import closing

import pytest

from tests.harness.asks import CAST

from ..running import Run
from .agents import AGENTS
from .model import Model

APPROVER = CAST[-35]


@pytest.fixture(scope="module")
def model():
    with closing(Model()) as model:
        yield model


@pytest.fixture(scope="module")
def new_run(bridge, model):
    """Return the runner of a real agent, whose home is `directory`/home and has only its model's address."""

    def new(kind, name, directory, *options):
        (home := directory / "home").mkdir(exist_ok=True)
        command, env = AGENTS[kind].fenced(home, model, bridge.port)
        env["CLOUD_SECRET_KEY"] = "dummy-cloud-key"
        run = Run(bridge, name, directory, "--agent-client", *options, "--", *command, bare=True, **env)
        run.kind, run.agent, run.home = kind, AGENTS[kind], home
        return run

    return new


@pytest.fixture
async def requests(bridge, model):
    """An approver is online, and allows whatever does not have the word `forbidden`."""
    asks = []

    async def approve(ask):
        asks.append(ask)
        return "deny" if "forbidden" in ask.message else "allow"

    model.script("I may not.", cue="permission was denied")
    async with bridge.connect(APPROVER) as approver:
        approver.on_ask(approve)
        yield asks
