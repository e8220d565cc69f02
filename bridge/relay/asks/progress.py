"""Why an open ask is still open, and what ends it if nothing more happens."""

import math
from typing import TYPE_CHECKING

from .ledger import OpenAsk
from .outcomes import Fields
from .routing import Routing

if TYPE_CHECKING:
    from ..relay import Relay


def progress(relay: "Relay", ask: OpenAsk) -> Fields:
    entry, deadline = ask.entry, relay.watcher.deadline(ask, anywhere=True)
    state, detail = _state(relay, ask)
    left = deadline.at - relay.bus.clock.now()
    return {
        "request_id": ask.id,
        "conversation_id": entry.conversation_id,
        "from": entry.sender,
        "to": entry.to,
        "started_at": entry.started_at,
        "state": state,
        "detail": detail,
        "note": ask.note,
        "left_ms": max(round(left * 1000), 0) if math.isfinite(left) else None,
        "ends_as": deadline.status,
    }


def _state(relay: "Relay", ask: OpenAsk) -> tuple[str, str]:
    entry, presence = ask.entry, relay.bus.presence
    if entry.question:
        return "question", f"A question back to the asker, waiting for a reply from {entry.to}."
    if ask.claim:
        if ask.place.instance not in presence.instances(entry.to):
            return "disconnected", f"{ask.place} took this ask and then went offline."
        children = relay.ledger.children[ask.id].values()
        if names := list(dict.fromkeys(child.entry.to for child in children)):
            return "waiting", f"{entry.to} is waiting for {', '.join(names)}."
        again = f" (delivery {ask.claim.attempt})" if ask.claim.attempt > 1 else ""
        return "working", f"{ask.place} is working on it{again}."
    if Routing(relay.ledger, presence).candidates(entry):
        return "queued", f"Not delivered yet: {entry.to} is busy with earlier asks."
    return "queued", f"Not delivered yet: {ask.place if entry.bond == 'named' else entry.to} is offline."
