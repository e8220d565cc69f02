"""The process of an A2A peer."""

import json
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from bridge.runners.a2a.runner import A2ARunner
from bridge.runners.runner import CannotRun
from tests.harness import tools
from tests.harness.ports import free_port

from .running import PATIENCE, Run

TOKEN = "peer-51c7e0"


class Peer:
    def __init__(self, directory, sdk="1.x", binding="JSONRPC", *quirks):
        self.directory = directory
        self.is_old = sdk != "1.x"
        self.takes_json = "polled" not in quirks
        self._port = port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        python = sys.executable
        if self.is_old:
            python = tools.require(f"a2a-{sdk}", tools.TOOLS / f"a2a-{sdk}/bin/python")
        self._command = [python, Path(__file__).with_name("peer.py"), str(port), binding, *quirks]
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "token").write_text(TOKEN)
        (directory / "calls.jsonl").touch()

    def __enter__(self):
        with open(self.directory / "peer.log", "a") as log:
            self.process = subprocess.Popen(self._command, cwd=self.directory, env={}, stdout=log, stderr=log)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(10)

    def listening(self):
        deadline = time.monotonic() + PATIENCE
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._port)) == 0:
                    return self
            assert self.process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)

    def run(self, bridge, name, *options, token=TOKEN):
        return Run(bridge, name, self.directory / name, "--a2a", self.url, *options, A2A_TOKEN=token)

    def calls(self, script):
        noted = map(json.loads, (self.directory / "calls.jsonl").read_text().splitlines())
        return [call for call, its_script in noted if its_script == script]

    def touch(self, name):
        (self.directory / name).touch()


async def refusal(url, *headers, **environ):
    """Return why `run` will not start."""
    with pytest.raises(CannotRun) as caught:
        runner = A2ARunner(url, headers, environ, insecure=False, tls=None)
        try:
            await runner.start()
        finally:
            await runner.close()
    return str(caught.value)


def gate():
    """Return a name for `await_file` that no other test uses."""
    return f"gate-{uuid.uuid4().hex[:8]}"
