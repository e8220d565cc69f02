"""`hermes-bridge`, forked from a process that has done its imports, which are most of a start."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from bridge.cli import COMMANDS, main

# What a command imports only once it needs it.
_LATE_IMPORTS = (
    "bridge.edge.a2a.bindings",
    "bridge.edge.http.doors",
    "bridge.runners.a2a.runner",
    "bridge.runners.agent_client.runner",
    "bridge.runners.openai.runner",
)

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload(
    [__name__, *(f"bridge.cli.{module}" for module in COMMANDS.values()), *_LATE_IMPORTS]
)
# A child's exit status can be read only once, and starting a child reads those of all the others.
_status_lock = threading.Lock()


def _run(args, env, cwd, paths):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for descriptor, (path, mode) in enumerate(zip(paths, "raa", strict=True)):
        with open(path, mode) as file:
            os.dup2(file.fileno(), descriptor)
    with open(0, closefd=False) as sys.stdin:
        main(args, prog_name="hermes-bridge")


class Forked:
    """The command in a process of its own, with the methods of `subprocess.Popen` that tests use.

    Its streams are files, given by their paths. Python's own variables, such as PYTHONPATH, have no effect.
    """

    def __init__(self, args, env, *, stdout, stderr, stdin=os.devnull, cwd="."):
        stdout.touch()
        stderr.touch()
        arguments = [*map(str, args)], env, Path(cwd).absolute(), (stdin, stdout, stderr)
        self._process = _forkserver.Process(target=_run, args=arguments, daemon=True)
        with _status_lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _status_lock:
            return self._process.exitcode

    def wait(self, timeout):
        if self.poll() is None and not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired("hermes-bridge", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(args, env, *, stdin=b"", cwd="."):
    """Like `subprocess.run` with `capture_output`."""
    with tempfile.TemporaryDirectory() as directory:
        given, out, err = (Path(directory, name) for name in ("in", "out", "err"))
        given.write_bytes(stdin)
        process = Forked(args, env, stdin=given, stdout=out, stderr=err, cwd=cwd)
        try:
            status = process.wait(90)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, out.read_bytes(), err.read_bytes())
