"""`hermes-bridge serve`, forked from a process that has done its imports, which are most of a start."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import threading
from contextlib import suppress

from bridge.cli import main

_forkserver = multiprocessing.get_context("forkserver")
_forkserver.set_forkserver_preload([__name__, "bridge.cli.operating.serve"])
# A child's exit status can be read only once, and starting a child reads those of all the others.
_status_lock = threading.Lock()


def _run(args, env, log_path):
    os.environ.clear()
    os.environ.update(env)
    with open(log_path, "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    main(args, prog_name="hermes-bridge")


class Forked:
    """The command in a process of its own, with the methods of `subprocess.Popen` that tests use."""

    def __init__(self, args, env, log_path):
        log_path.touch()
        self._process = _forkserver.Process(target=_run, args=([*map(str, args)], env, log_path), daemon=True)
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
