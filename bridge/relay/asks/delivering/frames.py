"""The frames that a target is sent about an ask."""

from typing import NamedTuple

from ....bus.records import AskRecord
from ....protocol.frames import stamped
from ....protocol.sizes import Fields, encode
from ..outcomes import listed


class AskFrame(NamedTuple):
    """An `ask` frame, and its JSON."""

    fields: Fields
    encoded: bytes


def ask_frame(record: AskRecord, attempt: int) -> AskFrame:
    ids = {"request_id": record.request_id, "conversation_id": record.conversation_id}
    fields = stamped(
        "ask", record.sender, **ids, message=record.message, attempt=attempt, **listed(record.files)
    )
    return AskFrame(fields, encode(fields))


def cancel_frame(request_id: str, status: str) -> Fields | None:
    """Return what tells a target to stop, unless the ask ended by the target's own reply."""
    return None if status in ("ok", "failed") else stamped("cancel", request_id=request_id, reason=status)
