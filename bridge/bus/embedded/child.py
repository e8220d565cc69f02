"""One run of a nats-server process, which cannot outlive the bridge."""

import asyncio
import logging
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

# The shell becomes the server, after leaving a watcher in its process group. Only the bridge holds the
# other end of the watcher's input, so however the bridge ends, the group is told to stop. Unlike
# PR_SET_PDEATHSIG, this works on macOS too.
_LAUNCHER = '{ (read -r _ <&3; kill 0) >/dev/null 2>&1 & } 3<&0; exec "$@" </dev/null'
_LOG_LINE = re.compile(r"\[(INF|WRN|ERR|FTL)\] (.*)")
STOP_SECONDS = 1.2


class Child:
    def __init__(self, process: asyncio.subprocess.Process, lifeline: int, log: int) -> None:
        self.pid = process.pid
        self.last_error = "it gave no reason"
        self._process = process
        self._lifeline = lifeline
        self._ready = False
        self._confirmation: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._reader = asyncio.create_task(self._read(log))

    @classmethod
    async def spawn(cls, program: str, config: Path, lock: int) -> "Child":
        """Start the server. It inherits the descriptor `lock`, and so holds that for as long as it lives."""
        watched, lifeline = os.pipe()
        log, written = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _LAUNCHER, "nats-server", program, "--config", str(config)),
                # Go's default lets the heap double between collections.
                env={"GOGC": "25", **os.environ},
                stdin=watched,
                stdout=written,
                stderr=written,
                # With its own copy of the reading end, it is not killed by SIGPIPE while it shuts down.
                pass_fds=(lock, log),
                start_new_session=True,
            )
        except BaseException:
            os.close(lifeline)
            os.close(log)
            raise
        finally:
            os.close(watched)
            os.close(written)
        return cls(process, lifeline, log)

    async def ready(self) -> bool:
        """Wait until the server takes clients, or has exited."""
        self._ready = await self._confirmation
        return self._ready

    async def reload(self) -> bool:
        """Have the server read its config again, and say whether it did."""
        self._confirmation = asyncio.get_running_loop().create_future()
        try:
            self._process.send_signal(signal.SIGHUP)
            return await asyncio.wait_for(self._confirmation, 5)
        except (ProcessLookupError, TimeoutError):
            self.last_error = "it does not respond"
            return False

    async def wait(self) -> int:
        return await self._process.wait()

    async def stop(self) -> None:
        try:
            with suppress(ProcessLookupError, TimeoutError):
                self._process.terminate()
                await asyncio.wait_for(self._process.wait(), STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                self._process.kill()
            os.close(self._lifeline)
        await self._process.wait()
        await self._reader

    async def _read(self, log: int) -> None:
        lines = asyncio.StreamReader(limit=4 * 1024 * 1024)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), os.fdopen(log, "rb", buffering=0)
        )
        try:
            async for line in lines:
                self._note(line.decode(errors="replace").strip())
        finally:
            transport.close()
            self._confirm(False)

    def _note(self, line: str) -> None:
        found = _LOG_LINE.search(line)
        level, text = found.groups() if found else ("FTL", line)
        if text.startswith(("Server is ready", "Reloaded server configuration")):
            self._confirm(True)
        elif text and level != "INF" and not text.startswith("Plaintext passwords"):
            self.last_error = text
            if text.startswith("Failed to reload"):
                self._confirm(False)
            elif self._ready or level != "FTL":
                logger.warning("nats-server: %s", text if text.isprintable() else ascii(text))

    def _confirm(self, succeeded: bool) -> None:
        if not self._confirmation.done():
            self._confirmation.set_result(succeeded)
