"""What is remembered of the peer's tasks and contexts, so that no ask is run twice or left running."""

import uuid
from typing import Any

from ...client import Ask
from ...protocol.content import json_text
from ..state import Record, StateDirectory


class OpenQuestion(Record):
    """The peer's last request for input."""

    status_id: str  # the id of the status's message
    status_time: int  # nanoseconds
    reply_id: str  # the id of the message that carries the reply
    request_id: str | None = None  # the question to the asker
    is_replied: bool = False


class Entry(Record):
    """An ask that the peer may have. It is written before the first send, and kept until the ask ends."""

    request_id: str
    message_id: str
    context_id: str
    task_id: str | None = None
    question: OpenQuestion | None = None
    direct_answer: str | None = None  # the JSON of a message that came in place of a task
    is_over: bool = False  # nothing is left to cancel


class _Context(Record):
    context_id: str


class Ledger:
    """The entries, in memory and on disk."""

    def __init__(self, state: StateDirectory) -> None:
        self._stored = state.records("tasks", Entry)
        self._contexts = state.records("contexts", _Context)
        self._contexts.prune()
        self.entries = {entry.request_id: entry for entry in self._stored}

    def put(self, entry: Entry) -> None:
        self._stored.put(entry.request_id, entry)
        self.entries[entry.request_id] = entry

    def update(self, request_id: str, **changes: Any) -> None:
        if (changed := self.entries[request_id].model_copy(update=changes)) != self.entries[request_id]:
            self.put(changed)

    def delete(self, request_id: str) -> None:
        self._stored.delete(request_id)
        del self.entries[request_id]

    def context_of(self, ask: Ask) -> str:
        """Return the context of this asker in this conversation: the peer's choice, or else one of ours.

        Ours is known before the first send, so a task whose id never came can be looked for in it.
        """
        stored = self._contexts.get(_key(ask))
        return stored.context_id if stored else str(uuid.uuid5(uuid.NAMESPACE_OID, _key(ask)))

    def keep_context(self, ask: Ask, context_id: str) -> None:
        if context_id and (self._contexts.get(_key(ask)) or context_id != self.context_of(ask)):
            self._contexts.put(_key(ask), _Context(context_id=context_id))


def _key(ask: Ask) -> str:
    return json_text([ask.sender, ask.conversation_id])
