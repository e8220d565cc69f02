"""What each kind of runner provides, and what the life cycle gives it."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..client import Answer, Ask, Client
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

    @property
    def is_abandoned(self) -> bool:
        """Whether nobody will want the answer. It is still wanted when `run` merely stops."""
        return self.limit.expired() or not self.ask.open


class Runner(ABC):
    """One kind of thing that can answer asks."""

    subject: str  # what a message calls it, such as "The command"
    keeps_state = False  # it gets a state directory even if none is named

    async def start(self) -> None:  # noqa: B027
        """Get ready, before the agent comes online. Raises CannotRun."""

    async def restore(self, state: StateDirectory) -> None:  # noqa: B027
        """Take up what an earlier run left, before the first ask."""

    @abstractmethod
    async def answer(self, job: Job) -> str | Answer:
        """Raises AskFailed. It is cancelled when the ask ends, when its time is up, and when `run` stops."""

    async def close(self) -> None:  # noqa: B027
        """Release everything, after the last job has ended or `start` has failed."""
