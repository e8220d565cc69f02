"""A `hermes-bridge run` that can be killed and started again."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.cli.shell import login
from tests.harness.bridge import COMMAND, environment, eventually
from tests.harness.forks import Forked

PATIENCE = 90

CODER = (sys.executable, Path(__file__).with_name("coder.py"))


class Run:
    """It works in `directory`/work, and keeps its state in the default place under `directory`.

    With `bare`, it and what it starts have none of our variables. It does not drain unless `args` say so.
    """

    command = None  # what starts `hermes-bridge`; without one, the runner is forked

    def __init__(self, bridge, name, directory, *args, bare=False, **env):
        self.bridge = bridge
        self.name = name
        self.work = directory / "work"
        self.state = directory / "state"
        self.args = args
        self.process = None
        self._log = directory / f"{name}.log"
        self._logged_before = 0
        self.env = (dict if bare else environment)(
            **login(bridge, name), XDG_STATE_HOME=str(self.state), **env
        )
        self.work.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
        print(self.log)
        assert "Traceback" not in self.log

    @property
    def log(self):
        return self._log.read_text()

    def fresh(self):
        """Have it start and exit in a Python of its own, as it does for users."""
        self.command = COMMAND
        return self

    def start(self):
        self._log.touch()
        self._logged_before = len(self.log)
        args = ["run", "--drain", "0", *map(str, self.args)]
        if not self.command:
            self.process = Forked(args, self.env, cwd=self.work, stdout=self._log, stderr=self._log)
            return self
        with self._log.open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen([*self.command, *args], env=self.env, cwd=self.work, **streams)
        return self

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        """`kill -9`, of the runner and of all that it has started."""
        family = []
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process(self.process.pid).children(recursive=True)
        for process in (self.process, *family):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait(10)

    async def listing(self):
        async with self.bridge.connect(self.name, capacity=0) as client:
            return next(each for each in await client.list_agents() if each.name == self.name)

    async def online(self):
        async def is_online():
            assert self.process.poll() is None, self.log
            # Its log first, as a list of all the agents costs too much to poll while a slow agent starts.
            return "Connected to" in self.log[self._logged_before :] and (await self.listing()).online

        await until(is_online)
        return self

    async def offline(self):
        async def is_offline():
            return not (await self.listing()).online

        await until(is_offline)

    async def restart(self):
        self.kill()
        await self.offline()
        await self.start().online()

    async def refusal(self):
        """Wait for it to give up, and return what it said."""
        assert await asyncio.to_thread(self.process.wait, PATIENCE) in (1, 2), self.log
        return self.log


def coder(bridge, name, directory, *options, quirks=()):
    return Run(bridge, name, directory, "--agent-client", *options, "--", *CODER, *quirks)


def until(check):
    return eventually(check, PATIENCE)


async def seen(client, request_id, *, text="", note=None):
    """Watch an open ask until its text so far, and its note if one is given, are these."""
    shown = ""
    async with asyncio.timeout(PATIENCE):
        async for update in client.watch(request_id):
            shown = update.text if update.replace else shown + update.text
            assert update.status == "pending", update
            if (not text or shown == text) and note in (None, update.note):
                return


async def report(client, run, message="Report.", **options):
    """Return what the small coding agent knows of an ask."""
    outcome = await client.ask(run.name, message, **options)
    assert outcome.ok, outcome
    known, _ = json.JSONDecoder().raw_decode(outcome.answer)
    return known | {"outcome": outcome, "in": {"conversation_id": outcome.conversation_id}}


def conversation(client, to):
    """Return an `ask` whose messages are turns of one conversation, and so share the agent's session."""
    conversation_id = None

    async def ask(message):
        nonlocal conversation_id
        outcome = await client.ask(to, message, conversation_id=conversation_id)
        conversation_id = outcome.conversation_id
        return outcome

    return ask


def script(*steps):
    """Return the message that makes the coding agent or the A2A peer take these steps."""
    return json.dumps([[step] if isinstance(step, str) else step for step in steps])


def git(directory, *args):
    command = ["git", "-C", directory, "-c", "user.name=Owner", "-c", "user.email=owner@example.com", *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
