"""list_asks: an agent's own open and recent asks."""

import asyncio
import itertools

from ...bus.errors import Unreadable
from ...bus.history.stream import History
from ...protocol.arguments import ListAsks
from ...protocol.ids import is_request_id
from ...protocol.sizes import MAX_FRAME_BYTES, Fields, encode
from ..callers import Caller
from .open_asks import OpenAsks
from .outcomes import cut, listed

_MAX_OPEN = 100
_MAX_RECENT = 50
_SEARCH_DEPTH = 10_000
_TEXT_BYTES = 2000


async def list_asks(caller: Caller, args: ListAsks, asks: OpenAsks, history: History) -> list[Fields]:
    async def describe(request_id: str) -> tuple[int, Fields] | None:
        try:
            record = await history.read_ask(request_id) if is_request_id(request_id) else None
        except Unreadable:
            return None
        if record is None or not (caller.is_admin or caller.name in (record.sender, record.to)):
            return None
        end = await history.outcome_of(record)
        if end and args.open_only:
            return None
        shown = record.model_dump(
            include={"request_id", "conversation_id", "sender", "to", "message", "started_at", "parent_id"},
            exclude_none=True,
        )
        shown |= {"status": end.status if end else "pending", **listed(record.files)}
        return record.order, shown if args.request_id else cut(shown, "message", _TEXT_BYTES)

    if args.request_id:
        wanted = [args.request_id]
    else:
        # The oldest of each kind, so that an agent's own many asks never hide those that wait for it.
        received = (ask for ask in asks.all() if ask.entry.to == caller.name)
        oldest = sorted(received, key=lambda ask: ask.entry.order)[:_MAX_OPEN]
        wanted = [ask.id for ask in oldest] + list(itertools.islice(asks.by_asker[caller.name], _MAX_OPEN))
        if not args.open_only:
            wanted += await history.recent(caller.name, _MAX_RECENT, _SEARCH_DEPTH)
        wanted = list(dict.fromkeys(wanted))
    found: list[tuple[int, Fields]] = []
    for start in range(0, len(wanted), 16):
        found += filter(None, await asyncio.gather(*map(describe, wanted[start : start + 16])))
    while len(encode(found)) > MAX_FRAME_BYTES - 2048:
        found.pop()
    return [shown for _, shown in sorted(found, key=lambda pair: pair[0])]
