"""The one reader of exchanges, behind the `history` operation and the web page."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from operator import itemgetter

from ...bus.bus import Bus
from ...bus.history.stream import PARTIES
from ...bus.history.windows import Extent, Pair, Windows
from ...bus.records import AskRecord, EndRecord
from ...protocol import arguments, ids
from ...protocol.addresses import fold
from ...protocol.escaping import escape
from ...protocol.sizes import MAX_FRAME_BYTES, encode
from ..agents.directory import Directory
from ..asks.ledger import Ledger
from ..asks.outcomes import Fields
from ..callers import Caller
from . import cursors as bookmarks
from .cursors import Bookmark
from .exchanges import Archive, ArchiveDown, RowKey, Selection, abridged, exchange

PAGE_BYTES = MAX_FRAME_BYTES - 4096
# A page is returned after this long even if it is empty, so a search never holds up a caller or a stop.
_PAGE_SECONDS = 1
_LOOKUPS = 16
_PER_TURN = 200
# An ask's record is stored just after it begins: this much before by another clock, or after in an outage.
_SKEW_MS = 1000
_LATE_MS = 60_000
_ARCHIVE_DOWN = "Postgres cannot be read just now, so exchanges that only it holds are missing."

# A place that has been reached, and the exchange there if it is wanted.
Step = tuple[Bookmark, Fields | None]


@dataclass(kw_only=True)
class _Reading:
    selection: Selection
    order: arguments.Order
    extent: Extent
    mark: Bookmark | None
    warning: str | None = None

    @property
    def backwards(self) -> bool:
        return self.order == "newest"

    @property
    def follows(self) -> bool:
        return self.order in ("ended", "changed")


def _exchange(pair: Pair) -> Fields | None:
    """An outcome alone is no exchange: its ask was never accepted, or has left the stream."""
    if pair.ask is None:
        return None
    end = pair.outcome
    return exchange(AskRecord.decode(pair.ask.data), EndRecord.decode(end.data) if end else None)


def _place(pair: Pair, order: arguments.Order) -> int:
    """Return the sequence at which an exchange is read in this order; 0 if there is none yet."""
    if pair.ask is None or (order == "ended" and pair.outcome is None):
        return 0
    return max(pair.ask.seq, pair.end.seq) if pair.end and order in ("ended", "changed") else pair.ask.seq


def _end_of(extent: Extent) -> Bookmark:
    return Bookmark("stream", max(extent.sequences.stop - 1, 0), extent.last_at)


def _is_between(pair: Pair, escaped_names: set[str]) -> bool:
    stored = pair.ask or pair.end
    return bool(stored and escaped_names.issubset((stored.header(PARTIES.encode()) or "").split()))


def _fitted(fields: Fields) -> Fields:
    share = PAGE_BYTES
    while len(encode(fields)) > PAGE_BYTES and (share := share // 3):
        fields = abridged(fields, share)
    return fields


class Replay:
    def __init__(self, bus: Bus, directory: Directory, ledger: Ledger) -> None:
        self.archive: Archive | None = None
        self._windows = Windows(bus)
        self._directory = directory
        self._ledger = ledger

    async def page(self, caller: Caller, args: arguments.History, *, whole: bool = False) -> Fields:
        """Return the next exchanges that `caller` may see. Unless `whole`, they fit one frame."""
        mark = bookmarks.parse(args.cursor) if args.cursor else None
        extent = await self._windows.extent()
        reading = _Reading(
            selection=self._selection(caller, args), order=args.order, extent=extent, mark=mark
        )
        found: list[Fields] = []
        room, more, end = PAGE_BYTES, True, time.monotonic() + _PAGE_SECONDS
        async with aclosing(self._steps(reading)) as steps:
            async for reached, fields in steps:
                if fields:
                    if args.omit:
                        fields = fields | dict.fromkeys(args.omitted & fields.keys(), "")
                    if args.text_bytes:
                        fields = abridged(fields, args.text_bytes)
                    if not whole:
                        fields = _fitted(fields)
                        room -= len(encode(fields)) + 1
                    if len(found) == args.limit or (found and room < 0):
                        break
                    found.append(fields)
                mark = reached
                if not fields and time.monotonic() > end:
                    break
            else:
                more = False
        page = {"exchanges": found, "cursor": mark and mark.cursor, "more": more}
        return page | ({"warning": reading.warning} if reading.warning else {})

    async def head(self) -> str:
        """Return the cursor from which only what happens next is read."""
        return _end_of(await self._windows.extent()).cursor

    async def named(self, request_ids: Iterable[str]) -> AsyncGenerator[Fields]:
        """Yield the exchanges that the stream holds, of those with these ids."""
        async for _, fields in self._look_up([(0, id_) for id_ in request_ids if ids.is_request_id(id_)]):
            if fields:
                yield fields

    def _selection(self, caller: Caller, args: arguments.History) -> Selection:
        # An agent that has left the config is still in history, under the name that it had.
        parties = {agent.name if (agent := self._directory.find(name)) else name for name in args.agent or ()}
        return Selection(
            parties=frozenset(parties if caller.is_admin else parties | {caller.name}),
            request_id=args.request_id,
            conversation_id=args.conversation_id,
            status=args.status,
            since=args.since,
            until=args.until,
            search=args.search and fold(args.search),
        )

    async def _steps(self, reading: _Reading) -> AsyncGenerator[Step]:
        sources = [self._archived, self._recent]
        if reading.backwards:
            sources.reverse()
        if reading.mark and (reading.mark.source == "archive") == reading.backwards:
            del sources[0]
        for source in sources:
            async with aclosing(source(reading)) as steps:
                async for reached, fields in steps:
                    yield reached, fields if fields and reading.selection.takes(fields) else None
            reading.mark = None

    async def _archived(self, reading: _Reading) -> AsyncGenerator[Step]:
        selection, mark, extent = reading.selection, reading.mark, reading.extent
        if self.archive is None or await self._beginning(selection):
            return
        rows = self.archive.rows(
            selection,
            until=extent.first_at + _SKEW_MS if extent.sequences else None,
            after=RowKey(mark.number, mark.request_id) if mark else None,
            backwards=reading.backwards,
        )
        try:
            async with aclosing(rows):
                async for batch in rows:
                    for key, fields in batch:
                        if selection.takes(fields) and not await self._in_stream(fields, extent):
                            yield Bookmark("archive", key.started_at, 0, key.request_id), fields
                    yield Bookmark("archive", key.started_at, 0, key.request_id), None
        except ArchiveDown:
            reading.warning = _ARCHIVE_DOWN

    async def _in_stream(self, fields: Fields, extent: Extent) -> bool:
        near = fields["started_at"] > extent.first_at - _LATE_MS and ids.is_request_id(fields["request_id"])
        return near and await self._windows.ask(fields["request_id"]) is not None

    async def _beginning(self, selection: Selection) -> int | None:
        """Return the sequence at which the selected ask or conversation begins, if the stream has it."""
        first = selection.request_id or ids.first_ask_of(selection.conversation_id or "")
        stored = await self._windows.ask(first) if ids.is_request_id(first) else None
        return stored.seq if stored else None

    async def _recent(self, reading: _Reading) -> AsyncGenerator[Step]:
        listed = None if reading.follows else await self._listed(reading.selection)
        async with aclosing(self._scan(reading) if listed is None else self._pick(reading, listed)) as steps:
            async for step in steps:
                yield step

    async def _listed(self, selection: Selection) -> dict[str, int] | None:
        """Return the only asks that could be selected, with their order, if that is known without a scan."""
        if request_id := selection.request_id:
            return {request_id: 0} if ids.is_request_id(request_id) else {}
        if conversation_id := selection.conversation_id:
            return (
                await self._windows.turns(conversation_id) if ids.is_conversation_id(conversation_id) else {}
            )
        if selection.status == "pending":
            entries = (ask.entry for ask in self._ledger.asks.values())
            return {e.request_id: e.order for e in entries if selection.parties <= {e.sender, e.to}}
        return None

    async def _pick(self, reading: _Reading, listed: dict[str, int]) -> AsyncGenerator[Step]:
        places = sorted(((number, id_) for id_, number in listed.items()), reverse=reading.backwards)
        if mark := reading.mark:
            last = mark.number, mark.request_id
            places = [place for place in places if (place < last if reading.backwards else place > last)]
        async for (number, request_id), fields in self._look_up(places):
            # A cursor must not name an ask that its reader may not see.
            if fields and reading.selection.parties <= {fields["from"], fields["to"]}:
                yield Bookmark("list", number, 0, request_id), fields

    async def _look_up(
        self, places: Sequence[tuple[int, str]]
    ) -> AsyncGenerator[tuple[tuple[int, str], Fields | None]]:
        for start in range(0, len(places), _LOOKUPS):
            some = places[start : start + _LOOKUPS]
            pairs = [Pair(request_id) for _, request_id in some]
            await asyncio.gather(*map(self._windows.complete, pairs))
            for place, pair in zip(some, pairs, strict=True):
                yield place, _exchange(pair)

    async def _sequences(self, reading: _Reading) -> range:
        """Return the part of the stream that is still to be read."""
        selection, extent, mark = reading.selection, reading.extent, reading.mark
        start, stop = extent.sequences.start, extent.sequences.stop
        if mark and extent.first_at > mark.last_at:  # all that was there has gone, or the stream is a new one
            stop = start if reading.backwards else stop
        elif mark and reading.backwards:
            stop = min(stop, mark.number)
        elif mark and mark.number >= stop:  # it was put back from a backup
            start = await self._windows.first_since(mark.last_at + 1, extent.sequences)
        elif mark:
            start = max(start, mark.number + 1)
        if start < stop:
            start = max(start, await self._beginning(selection) or 0)
            if selection.since is not None:
                start = await self._windows.first_since(selection.since - _SKEW_MS, range(start, stop))
            if selection.until is not None and not reading.follows:
                stop = await self._windows.first_since(selection.until + _LATE_MS, range(start, stop))
        return range(start, stop)

    async def _scan(self, reading: _Reading) -> AsyncGenerator[Step]:
        selection, backwards, last_at = reading.selection, reading.backwards, reading.extent.last_at
        names = {escape(name) for name in selection.parties}
        # Where the header decides, other agents' texts need not cross the wire.
        headers_only = bool(names) and not (selection.search or selection.status or selection.conversation_id)
        walk = self._windows.walk(
            await self._sequences(reading), backwards=backwards, headers_only=headers_only
        )
        async with aclosing(walk):
            async for window, pairs in walk:
                if names:
                    pairs = [pair for pair in pairs if _is_between(pair, names)]
                async for seq, fields in self._in_order(reading, pairs):
                    yield Bookmark("stream", seq, last_at), fields
                yield Bookmark("stream", window[0] if backwards else window[-1], last_at), None
        end, mark = _end_of(reading.extent), reading.mark
        # Never back: a cluster with no leader may report a state that is behind.
        if not backwards and (mark is None or (end.last_at, end.number) > (mark.last_at, mark.number)):
            yield end, None

    async def _in_order(self, reading: _Reading, pairs: list[Pair]) -> AsyncGenerator[tuple[int, Fields]]:
        """Yield the selected exchanges whose place is in the window that these came from."""
        placed = []
        for pair in pairs:
            if pair.ask and not reading.follows:
                placed.append((pair.ask.seq, pair))
            elif reading.follows:
                placed.append((max(stored.seq for stored in (pair.ask, pair.end) if stored), pair))
        placed.sort(key=itemgetter(0), reverse=reading.backwards)
        for start in range(0, len(placed), _LOOKUPS):
            some = placed[start : start + _LOOKUPS]
            if partial := [p for _, p in some if not (p.ask and p.end and p.ask.data)]:
                await asyncio.gather(*map(self._windows.complete, partial))
            elif start % _PER_TURN < _LOOKUPS:
                await asyncio.sleep(0)
            for seq, pair in some:
                fields = _exchange(pair) if _place(pair, reading.order) == seq else None
                if fields and reading.selection.takes(fields):
                    yield seq, fields
                pair.ask = pair.end = None  # what was looked up is not counted in the window's size
