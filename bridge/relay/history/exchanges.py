"""An exchange, which is an ask as history shows it, and what selects one. No I/O."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ...bus.records import AskRecord, EndRecord
from ...protocol.addresses import fold
from ...protocol.sizes import Fields
from ..asks.outcomes import cut

TEXTS = ("message", "answer", "reason")


def exchange(ask: AskRecord, end: EndRecord | None) -> Fields:
    fields: Fields = {
        "conversation_id": ask.conversation_id,
        "request_id": ask.request_id,
        "from": ask.sender,
        "to": ask.to,
        "message": ask.message,
        "status": end.status if end else "pending",
        "started_at": ask.started_at,
        "parent_id": ask.parent_id,
        "root_id": ask.root_id,
        "files": [file.model_dump() for file in ask.files] if ask.files else None,
    }
    if end:
        fields |= {
            "ended_at": end.ended_at,
            "answer": end.answer,
            "error": None if end.status == "ok" else end.status,
            "reason": end.reason,
            "answer_files": [file.model_dump() for file in end.files] if end.files else None,
        }
    return {key: value for key, value in fields.items() if value is not None}


def abridged(fields: Fields, limit: int) -> Fields:
    """Cut each of an exchange's texts to `limit` bytes."""
    for key in TEXTS:
        if key in fields:
            fields = cut(fields, key, limit)
    return fields


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The filters of a history query."""

    parties: frozenset[str] = frozenset()  # each of them is the asker or the target
    request_id: str | None = None
    conversation_id: str | None = None
    status: str | None = None
    since: int | None = None
    until: int | None = None
    search: str | None = None  # folded

    def takes(self, fields: Fields) -> bool:
        return (
            self.request_id in (None, fields["request_id"])
            and self.conversation_id in (None, fields["conversation_id"])
            and self.status in (None, fields["status"])
            and (self.since is None or fields["started_at"] >= self.since)
            and (self.until is None or fields["started_at"] < self.until)
            and self.parties <= {fields["from"], fields["to"]}
            and (
                self.search is None
                or self.search in (fields["request_id"], fields["conversation_id"])
                or any(self.search in fold(fields[key]) for key in TEXTS if key in fields)
            )
        )


class RowKey(NamedTuple):
    """The order of an archive's rows."""

    started_at: int  # epoch microseconds
    request_id: str


class ArchiveDown(Exception):
    """The archive cannot be read just now."""


class Archive(Protocol):
    """A copy of history that outlives the stream."""

    def rows(
        self, selection: Selection, *, until: int | None, after: RowKey | None, backwards: bool
    ) -> AsyncGenerator[list[tuple[RowKey, Fields]]]:
        """Yield batches of exchanges, in order from `after`. Raises ArchiveDown.

        They include all that `selection` takes, but for those of our asks that began after `until`.
        """
