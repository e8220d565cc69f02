"""What each kind of runner provides, and what the life cycle gives it."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..client import Answer, Ask, AskFailed, BridgeError, Client, FileInfo
from ..protocol.media import check_media_type
from .state import StateDirectory


class CannotRun(Exception):
    """The runner was given something that cannot work. The message names the cause."""


@dataclass(eq=False)
class Job:
    """An ask that a runner is working on."""

    ask: Ask
    client: Client
    limit: asyncio.Timeout
    last_words: str = ""  # the end of the reason, if the job runs out of time

    async def save(self, file: FileInfo, path: Path) -> None:
        """Download a file of the ask, or of a reply to its question. Raises AskFailed."""
        try:
            await self.client.download(file, path)
        except (BridgeError, OSError) as error:
            raise AskFailed(f"The file {file.name!r} could not be fetched. {error}") from None

    async def store(self, source: bytes | Path, name: str, media_type: str | None) -> FileInfo:
        """Upload a file for the asker. A media type that is not one is left out. Raises AskFailed."""
        checked = None
        with suppress(ValueError):
            checked = check_media_type(media_type or "")
        try:
            return await self.client.upload(source, name, media_type=checked)
        except (BridgeError, OSError) as error:
            raise AskFailed(f"The file {name[:200]!r} could not be stored. {error}") from None


class Runner(ABC):
    """One kind of thing that can answer asks."""

    subject: str  # what a message calls it, such as "The command"
    keeps_state = False  # it gets a state directory even if none is named
    is_serial = False  # it takes one ask at a time from each asker in each conversation

    @property
    def description(self) -> str | None:
        """What it says of itself. The operator's own words win."""
        return None

    @property
    def is_up(self) -> bool:
        """Whether it can take new asks. While it cannot, the agent is offline and keeps those in hand."""
        return True

    async def start(self) -> None:  # noqa: B027
        """Get ready, before the agent comes online. Raises CannotRun."""

    async def restore(self, state: StateDirectory) -> None:  # noqa: B027
        """Take up what an earlier run left, before the first ask."""

    async def until_changed(self) -> None:
        """Wait until `is_up` has changed."""
        await asyncio.Event().wait()

    def unfinished(self) -> list[str]:
        """Return the asks that it can go on with from where it was, which need no new delivery."""
        return []

    async def attend(self, client: Client) -> None:
        """Do the background work for as long as `run` runs. Raises CannotRun."""
        await asyncio.Event().wait()

    @abstractmethod
    async def answer(self, job: Job) -> str | Answer:
        """Raises AskFailed. It is cancelled when the ask ends, when its time is up, and when `run` stops."""

    async def close(self) -> None:  # noqa: B027
        """Release everything, after the last job has ended or `start` has failed."""
