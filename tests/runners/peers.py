"""The process of an A2A peer."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

from tests.harness import tools
from tests.harness.ports import free_port

from .running import Run

TOKEN = "peer-51c7e0"


class Peer:
    def __init__(self, directory, sdk="1.x", binding="JSONRPC", *quirks):
        self.directory = directory
        self.is_old = sdk == "0.3"
        self.takes_json = "polled" not in quirks
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        python = tools.old_a2a_python() if self.is_old else sys.executable
        self._command = [python, Path(__file__).with_name("peer.py"), str(port), binding, *quirks]
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "token").write_text(TOKEN)
        (directory / "calls.jsonl").touch()

    def __enter__(self):
        with open(self.directory / "peer.log", "a") as log:
            self.process = subprocess.Popen(self._command, cwd=self.directory, stdout=log, stderr=log)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(10)

    def run(self, bridge, name, *options, token=TOKEN):
        return Run(bridge, name, self.directory / name, "--a2a", self.url, *options, A2A_TOKEN=token)

    def calls(self, script):
        noted = map(json.loads, (self.directory / "calls.jsonl").read_text().splitlines())
        return [call for call, its_script in noted if its_script == script]

    def touch(self, name):
        (self.directory / name).touch()


def gate():
    """Return a name for `await_file` that no other test uses."""
    return f"gate-{uuid.uuid4().hex[:8]}"
