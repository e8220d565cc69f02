"""One run of a command for `run`, in a process group that does not outlive it."""

import asyncio
import codecs
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import cast

from ...client import AskFailed
from ...protocol.sizes import MAX_TEXT_BYTES, readable

_STDERR_BYTES = 2000
_TERM_SECONDS = 2
# A process left in the background can hold the pipes open for ever.
_LINGER_SECONDS = 1


class _Output(asyncio.SubprocessProtocol):
    """Collects and passes on a command's standard output, and keeps the end of its standard error."""

    def __init__(self, on_output: Callable[[str], None]) -> None:
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.stdout = bytearray()
        self.stderr = b""
        self.finished = asyncio.Event()  # the command exited, or wrote too much
        self.closed = asyncio.Event()

    @property
    def overflowed(self) -> bool:
        return len(self.stdout) > MAX_TEXT_BYTES

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr = (self.stderr + data)[-_STDERR_BYTES:]
        elif not self.overflowed:
            self.stdout += data
            if self.overflowed:
                self.finished.set()
            else:
                self._on_output(self._decoder.decode(data))

    def process_exited(self) -> None:
        self.finished.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def failure(self, what: str) -> AskFailed:
        return AskFailed(f"The command {what}.\n{self.stderr.decode(errors='replace').strip()}")


async def run_job(
    command: Sequence[str],
    message: str,
    env: Mapping[str, str],
    seconds: float | None,
    on_output: Callable[[str], None],
) -> str:
    """Give `message` to the command and return what it prints. Raises AskFailed."""
    output = _Output(on_output)
    loop = asyncio.get_running_loop()
    # Shielded: if the start were cancelled, asyncio would kill the command but not its children.
    start = asyncio.create_task(
        loop.subprocess_exec(lambda: output, *command, env=env, start_new_session=True)
    )
    try:
        process, _ = await asyncio.shield(start)
        stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
        stdin.write(message.encode())
        stdin.close()
        await asyncio.wait_for(output.finished.wait(), seconds)
        status = process.get_returncode()
        if status is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(output.closed.wait(), _LINGER_SECONDS)
    except TimeoutError:
        raise output.failure(f"was stopped after {seconds:g} s") from None
    except OSError as error:
        raise AskFailed(f"The command could not be started: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            await _end((await start)[0])
    if status is None or output.overflowed:
        raise output.failure(f"printed more than {readable(MAX_TEXT_BYTES)}, which no answer can hold")
    if status:
        raise output.failure(
            f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        )
    return output.stdout.decode(errors="replace")


async def _end(process: asyncio.SubprocessTransport) -> None:
    """Stop the command's process group: SIGTERM first, then SIGKILL."""
    group, alive = process.get_pid(), True
    try:
        alive = _signal(group, signal.SIGTERM)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TERM_SECONDS):
                while alive:
                    await asyncio.sleep(0.02)
                    alive = _signal(group, 0)
    finally:
        if alive:
            _signal(group, signal.SIGKILL)
        # Closing first would reap the command behind asyncio's back, which it logs as an unknown child.
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                while process.get_returncode() is None:
                    await asyncio.sleep(0.01)
        process.close()


def _signal(group: int, number: int) -> bool:
    """Signal a process group, and say whether anything was left of it."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
