"""One Hermes turn that works on an ask, and what it amounts to."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass

from . import prompts
from .acp import Ask, AskFailed

# Hermes ends some failed turns with text of its own, in the place of the model's.
_EMPTY = ("", "(empty)")
_APOLOGIES = (
    "I apologize, but I encountered an error while processing the model response",
    "I apologize, but I encountered repeated errors",
)


@dataclass(kw_only=True, eq=False)
class Turn:
    """Hooks fill this in on the turn's thread. The platform reads it when the turn is over."""

    ask: Ask
    task: asyncio.Task[object] | None = None  # Hermes' own, which holds the session until it is done
    id: str | None = None
    withdrawn: bool = False
    left_thread: bool = False

    said: str = ""  # the model's latest words, in whichever response
    silent: bool = False  # its last response had none
    calling: bool = False  # its last response called a tool
    provider_error: str | None = None
    text: str | None = None
    recorded: str = ""  # the last message in the transcript, before Hermes dressed it up
    completed: bool = False
    notice: str | None = None

    def answer(self) -> str:
        """Return the model's final text. Raises AskFailed if the turn ended in any other way."""
        if reason := self._failure():
            raise AskFailed(prompts.redacted(reason))
        return prompts.redacted(self.text or "")

    def _failure(self) -> str | None:
        if self.provider_error:
            return f"The model provider failed: {self.provider_error}"
        if self.text is None:
            return f"The turn ended with no answer. {self.notice or ''}".strip()
        if self.recorded in _EMPTY or (self.silent and not self.calling and self.text != self.said):
            return "The model gave an empty response."
        if self.calling or not self.completed or self.text.startswith(_APOLOGIES):
            return f"Hermes stopped the turn before it was finished. {self.text}"
        return None


# Hermes copies context variables from the task that handles a message to the threads that work on it.
current: ContextVar[Turn | None] = ContextVar("hermes_bridge_turn", default=None)
