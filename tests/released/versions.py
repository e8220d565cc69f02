"""The two versions of hermes-bridge that these tests bring together, and their processes."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

from ..harness import tools
from ..harness.bridge import BridgeProcess, environment

COMMIT = "68a97541919d40b2c2920fe4c85fbda7dfc32828"
PROGRAMS = Path(__file__).parent / "programs"
PATIENCE = 60


def released_tree():
    """Return the released commit's files, for its manual and examples."""
    return tools.released() / COMMIT


class Version:
    """A Python environment with one version installed."""

    def __init__(self, name, locate):
        """`locate()` gives the environment's Python, and the directory that it must import `bridge` from."""
        self.name = name
        self._locate = locate

    def __str__(self):
        return self.name

    @cached_property
    def python(self):
        """The start of every command line of this version, once it is seen to import the right code."""
        program, home = self._locate()
        # Without -I, Python would take `bridge` from the working directory, which is the checkout.
        command = [program, "-I"]
        probe = [*command, "-c", "import bridge; print(bridge.__file__)"]
        imported = Path(
            subprocess.check_output(probe, env=environment(), text=True, timeout=PATIENCE).strip()
        )
        assert imported.resolve().is_relative_to(home.resolve()), f"{self} imports {imported}"
        return command

    def bridge(self, directory, nats_url=None, **settings):
        """Return a bridge of this version, not yet started."""
        bridge = BridgeProcess(directory, nats_url, **settings)
        bridge.command = [*self.python, "-m", "bridge"]
        return bridge

    @asynccontextmanager
    async def started(self, *args, **env):
        """Run this version's Python with these arguments, for the length of the block."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = map(str, [*self.python, *args])
        process = await asyncio.create_subprocess_exec(*command, env=environment(**env), **pipes)
        try:
            yield Program(process)
        finally:
            if process.returncode is None:
                process.terminate()
            try:
                await asyncio.wait_for(process.communicate(), 20)
            finally:
                if process.returncode is None:
                    process.kill()

    async def output(self, *args, status=0, stdin=b"", **env):
        """Run this version's Python to its end, and return what it printed."""
        async with self.started(*args, **env) as program:
            return await program.output(status, stdin)


class Program:
    """A running process, as a test reads it."""

    def __init__(self, process):
        self._process = process

    async def line(self, wanted=lambda line: True):
        """Return the next line of standard output that is wanted."""
        async with asyncio.timeout(PATIENCE):
            async for line in self._process.stdout:
                if wanted(text := line.decode().removesuffix("\n")):
                    return text
            raise AssertionError(f"The program ended:\n{(await self._process.stderr.read()).decode()}")

    async def says(self, text):
        """Wait for this text on standard error."""
        await asyncio.wait_for(self._process.stderr.readuntil(text.encode()), PATIENCE)

    async def output(self, status=0, stdin=b""):
        printed, complaints = await asyncio.wait_for(self._process.communicate(stdin), PATIENCE)
        assert self._process.returncode == status, (printed + complaints).decode()
        return printed.decode()


RELEASED = Version("released", lambda: (tools.released() / "venv/bin/python", tools.released() / "venv"))
TODAY = Version("today", lambda: (sys.executable, tools.ROOT / "bridge"))
