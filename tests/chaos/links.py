"""The run's links, in a process of their own, so that busy askers do not slow the cluster's routes.

The process takes one JSON command a line, answers each with a line, and ends with its stdin.
"""

import asyncio
import json
import subprocess
import sys
from functools import partialmethod

import uvloop

from ..harness.network import Link
from ..harness.ports import free_port
from ..harness.tools import ROOT


class LinkProcess:
    """Starts that process, and makes links in it."""

    def __enter__(self):
        # Linux shares the CPU by session. In ours, every byte would wait behind the askers and bots.
        command = [sys.executable, "-m", "tests.chaos.links"]
        self._process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def link(self, *far_ports):
        link = RemoteLink(self, free_port())
        self.call(link.port, "open", *far_ports)
        return link

    def call(self, *command):
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        self._process.stdin.flush()
        return json.loads(self._process.stdout.readline())


class RemoteLink:
    """Stands for a `Link` in that process."""

    def __init__(self, process, port):
        self.port = port
        self._process = process

    def _call(self, method):
        return self._process.call(self.port, method)

    freeze = partialmethod(_call, "freeze")
    thaw = partialmethod(_call, "thaw")
    hang_up = partialmethod(_call, "hang_up")
    stalls = partialmethod(_call, "stalls")


async def main():
    links = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        port, method, *far_ports = json.loads(line)
        if method == "open":
            links[port] = Link(*far_ports, port=port)
        result = getattr(links[port], method)()
        print(json.dumps(await result if method == "open" else result), flush=True)


if __name__ == "__main__":
    uvloop.run(main())
