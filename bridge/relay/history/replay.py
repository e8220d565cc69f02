"""The one reader of exchanges, behind the `history` operation and the web page."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from operator import itemgetter

from ...config import Config
from ...protocol import arguments, ids
from ...protocol.content import cut, without
from ...protocol.json_codec import Fields, encode
from ...protocol.sizes import MAX_FRAME_BYTES
from ...store.bus import Bus
from ...store.history.scanner import Extent, Pair
from ...store.history.stream import is_copy, original_seq
from ..agents.directory import Directory
from ..asks.claims import Claims
from ..asks.state import OpenAsks
from ..callers import Caller
from ..notices.board import Board
from . import cursors
from .cursors import Position
from .exchanges import Archive, ArchiveDown, RowKey, Selection, exchange
from .search import Search

PAGE_BYTES = MAX_FRAME_BYTES - 4096
# A page is returned after this long even if it is empty, so a search never holds up a caller or a stop.
_PAGE_SECONDS = 1
_LOOKUPS = 16
_PER_ITERATION = 200
# How far a record's time in the stream can be from its `started_at`: earlier by another clock, or later
# after an outage.
_SKEW_MS = 1000
_LATE_MS = 60_000
_ARCHIVE_DOWN = "Postgres cannot be read just now, so exchanges that only it holds are missing."

# A place that has been reached, and the exchange there if it is wanted.
Step = tuple[Position, Fields | None]


@dataclass(kw_only=True)
class _Reading:
    """One page's query, and how far it has got."""

    selection: Selection
    order: arguments.Order
    extent: Extent
    position: Position | None
    warning: str | None = None

    @property
    def backwards(self) -> bool:
        return self.order == "newest"

    @property
    def follows(self) -> bool:
        return self.order in ("ended", "changed")


def _place(pair: Pair, order: arguments.Order) -> int:
    """Return the sequence at which an exchange is read in this order; 0 if there is none yet."""
    if pair.ask is None or (order == "ended" and not pair.has_outcome):
        return 0
    return _last_change(pair) if order in ("ended", "changed") else pair.ask.seq


def _last_change(pair: Pair) -> int:
    """That retention has copied an open ask's record is no change."""
    return max(original_seq(stored) for stored in (pair.ask, pair.end) if stored)


def _end_of(extent: Extent) -> Position:
    return Position("stream", max(extent.sequences.stop - 1, 0), extent.last_at)


def _fitted(fields: Fields) -> Fields:
    share = PAGE_BYTES
    while len(encode(fields)) > PAGE_BYTES and (share := share // 3):
        fields = cut(fields, share)
    return fields


class Replay:
    """Reads pages of exchanges from the history stream, and older ones from the archive if there is one."""

    def __init__(
        self,
        config: Config,
        bus: Bus,
        archive: Archive | None,
        directory: Directory,
        asks: OpenAsks,
        claims: Claims,
        board: Board,
    ) -> None:
        self._usual_ask_ms = config.queue_ttl_ms + config.max_ask_ms
        self._scanner = bus.scanner
        self._claims = claims
        self._board = board
        self._archive = archive
        self._directory = directory
        self._asks = asks

    async def page(self, caller: Caller, args: arguments.History, *, whole: bool = False) -> Fields:
        """Return the next exchanges that `caller` may see. Unless `whole`, they fit one frame."""
        position = cursors.parse(args.cursor) if args.cursor else None
        extent = await self._scanner.extent()
        reading = _Reading(
            selection=self._selection(caller, args), order=args.order, extent=extent, position=position
        )
        found: list[Fields] = []
        room, more, end = PAGE_BYTES, True, time.monotonic() + _PAGE_SECONDS
        async with aclosing(self._steps(reading)) as steps:
            async for reached, fields in steps:
                if fields:
                    if args.omit:
                        fields = without(fields, args.omitted)
                    if args.text_bytes:
                        fields = cut(fields, args.text_bytes)
                    if not whole:
                        fields = _fitted(fields)
                        room -= len(encode(fields)) + 1
                    if len(found) == args.limit or (found and room < 0):
                        break
                    found.append(fields)
                position = reached
                if not fields and time.monotonic() > end:
                    break
            else:
                more = False
        await self._claims.note_reads(caller, found)
        page = {"exchanges": found, "cursor": position and position.cursor, "more": more}
        return page | ({"warning": reading.warning} if reading.warning else {})

    async def made_by(self, caller: Caller, args: arguments.History, count: int) -> AsyncGenerator[Fields]:
        """Yield the first of the selected asks that the caller made. It reads none that it was sent."""
        selection, extent = self._selection(caller, args), await self._scanner.extent()
        reading = _Reading(selection=selection, order=args.order, extent=extent, position=None)
        async with aclosing(self._steps(reading)) as steps:
            async for _, fields in steps:
                if fields and fields["from"] == caller.name:
                    yield fields
                    if not (count := count - 1):
                        return

    async def head(self) -> str:
        """Return the cursor from which only what happens next is read."""
        return _end_of(await self._scanner.extent()).cursor

    async def named(self, request_ids: Iterable[str]) -> AsyncGenerator[Fields]:
        """Yield the exchanges that the stream holds, of those with these ids."""
        async for _, fields in self._look_up([(0, id_) for id_ in request_ids if ids.is_request_id(id_)]):
            if fields:
                yield fields

    async def shown_to(self, reader: Caller, exchanges: Iterable[Fields]) -> list[Fields]:
        """Return those that the reader may see. Raises Unavailable."""
        shown = list(filter(reader.may_see_fields, exchanges))
        await self._claims.note_reads(reader, shown)
        return shown

    def _exchange(self, pair: Pair) -> Fields | None:
        """An outcome alone is no exchange: its ask was never accepted, or has left the stream."""
        records, ask = pair.records(), self._asks.get(pair.request_id)
        fields = exchange(*records, ask.attempts.deliveries if ask else ()) if records else None
        if ask and fields and fields["status"] == "pending" and (notice := self._board.standing(ask)):
            fields["notice"] = notice
        return fields

    def _selection(self, caller: Caller, args: arguments.History) -> Selection:
        # An agent that has left the config is still in history, under the name that it had.
        parties = {agent.name if (agent := self._directory.find(name)) else name for name in args.agent or ()}
        reader, since = self._directory.identify(Caller(name=caller.name)), args.since
        if reader.since:  # what is older is an earlier agent's
            since = max(since or 0, reader.since + 1)
        return Selection(
            parties=frozenset(parties if caller.is_admin else parties | {caller.name}),
            is_visible=reader.may_see_fields,
            request_id=args.request_id,
            conversation_id=args.conversation_id,
            status=args.status,
            since=since,
            until=args.until,
            search=Search(args.search) if args.search else None,
        )

    async def _steps(self, reading: _Reading) -> AsyncGenerator[Step]:
        sources = [self._archived, self._recent]
        if reading.backwards:
            sources.reverse()
        if reading.position and (reading.position.source == "archive") == reading.backwards:
            del sources[0]
        for source in sources:
            async with aclosing(source(reading)) as steps:
                async for reached, fields in steps:
                    yield reached, fields if fields and reading.selection.takes(fields) else None
            reading.position = None

    async def _archived(self, reading: _Reading) -> AsyncGenerator[Step]:
        selection, position, extent = reading.selection, reading.position, reading.extent
        if self._archive is None or await self._beginning(selection):
            return
        rows = self._archive.rows(
            selection,
            until=extent.first_at + _SKEW_MS if extent.sequences else None,
            after=RowKey(position.number, position.request_id) if position else None,
            backwards=reading.backwards,
        )
        try:
            async with aclosing(rows):
                async for batch in rows:
                    for key, fields in batch:
                        if selection.takes(fields) and not await self._in_stream(fields, extent):
                            yield Position("archive", key.started_at, 0, key.request_id), fields
                    yield Position("archive", key.started_at, 0, key.request_id), None
        except ArchiveDown:
            reading.warning = _ARCHIVE_DOWN

    async def _in_stream(self, fields: Fields, extent: Extent) -> bool:
        # An ask may be in the stream however old it is, for as long as it is open, or as a stub.
        near = "erased" in fields or fields.get("ended_at", extent.first_at) > extent.first_at - _LATE_MS
        return near and ids.is_request_id(id_ := fields["request_id"]) and bool(await self._scanner.ask(id_))

    async def _beginning(self, selection: Selection) -> int | None:
        """Return the sequence at which the selected ask or conversation begins, if the stream has it."""
        first = selection.request_id or ids.first_ask_of(selection.conversation_id or "")
        stored = await self._scanner.ask(first) if ids.is_request_id(first) else None
        return stored.seq if stored and not is_copy(stored) else None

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
                await self._scanner.turns(conversation_id) if ids.is_conversation_id(conversation_id) else {}
            )
        if selection.status == "pending":
            asks, names = self._asks, selection.parties
            theirs = ([*asks.by_asker[name].values(), *asks.by_target[name].values()] for name in names)
            entries = (ask.entry for ask in min(theirs, key=len, default=asks.all()))
            return {e.request_id: e.order for e in entries if names <= {e.sender, e.to}}
        return None

    async def _pick(self, reading: _Reading, listed: dict[str, int]) -> AsyncGenerator[Step]:
        places = sorted(((number, id_) for id_, number in listed.items()), reverse=reading.backwards)
        if position := reading.position:
            last = position.number, position.request_id
            if reading.backwards:
                places = [place for place in places if place < last]
            else:
                places = [place for place in places if place > last]
        async for (number, request_id), fields in self._look_up(places):
            # A cursor must not name an ask that its reader may not see.
            selection = reading.selection
            is_theirs = fields and selection.parties <= {fields["from"], fields["to"]}
            if (
                fields
                and is_theirs
                and selection.is_visible(fields)
                and fields["started_at"] >= (selection.since or 0)
            ):
                yield Position("list", number, 0, request_id), fields

    async def _look_up(
        self, places: Sequence[tuple[int, str]]
    ) -> AsyncGenerator[tuple[tuple[int, str], Fields | None]]:
        for start in range(0, len(places), _LOOKUPS):
            some = places[start : start + _LOOKUPS]
            pairs = [Pair(request_id) for _, request_id in some]
            await asyncio.gather(*map(self._scanner.complete, pairs))
            for place, pair in zip(some, pairs, strict=True):
                yield place, self._exchange(pair)

    async def _sequences(self, reading: _Reading) -> range:
        """Return the part of the stream that is still to be read."""
        selection, extent, position = reading.selection, reading.extent, reading.position
        start, stop = extent.sequences.start, extent.sequences.stop
        if position and extent.first_at > position.last_at:
            # All that was there has gone, or the stream is a new one.
            stop = start if reading.backwards else stop
        elif position and reading.backwards:
            stop = min(stop, position.number)
        elif position and position.number >= stop:  # it was put back from a backup
            start = await self._scanner.first_since(position.last_at + 1, extent.sequences)
        elif position:
            start = max(start, position.number + 1)
        if start < stop:
            start = max(start, await self._beginning(selection) or 0)
            if selection.since is not None:
                start = await self._scanner.first_since(selection.since - _SKEW_MS, range(start, stop))
            if selection.until is not None and not reading.follows:
                latest = await self._last_stored_at(selection.since or 0, selection.until, extent)
                latest = max(
                    latest, await self._scanner.last_erased_at(selection.since or 0, selection.until)
                )
                stop = await self._scanner.first_since(latest + _LATE_MS, range(start, stop))
        return range(start, stop)

    async def _last_stored_at(self, since: int, until: int, extent: Extent) -> int:
        """Return how late an ask that began in this time can have been stored.

        One that is older than all of history was copied by retention, at some time while it was open.
        """
        if extent.sequences.start > 1 and since - _SKEW_MS <= extent.first_at:
            # Only an ask of format 2 can have been open for longer, and its copy has a restatement.
            usual = min(until, extent.first_at) + self._usual_ask_ms
            return max(until, usual, await self._scanner.last_restated_at(since, until))
        return until

    async def _scan(self, reading: _Reading) -> AsyncGenerator[Step]:
        selection, backwards, last_at = reading.selection, reading.backwards, reading.extent.last_at
        names = selection.parties
        # If the parties are all that we select by, only the texts that are shown need be fetched.
        bodies = not names or bool(selection.search or selection.status or selection.conversation_id)
        sequences = await self._sequences(reading)
        walk = self._scanner.walk(
            sequences, names, backwards=backwards, with_outcomes=reading.follows, bodies=bodies
        )
        async with aclosing(walk):
            async for part, pairs in walk:
                async for seq, fields in self._in_order(reading, part, pairs):
                    yield Position("stream", seq, last_at), fields
                yield Position("stream", part[0] if backwards else part[-1], last_at), None
        end, position = _end_of(reading.extent), reading.position
        # The cursor must not move back, and a cluster's new leader may report an old end.
        if not backwards and (
            position is None or (end.last_at, end.number) > (position.last_at, position.number)
        ):
            yield end, None

    async def _in_order(
        self, reading: _Reading, part: range, pairs: list[Pair]
    ) -> AsyncGenerator[tuple[int, Fields]]:
        """Yield the selected exchanges whose place is in the part of the stream that these came from."""
        placed = []
        for pair in pairs:
            if pair.ask and not reading.follows:
                placed.append((pair.ask.seq, pair))
            elif reading.follows and (seq := _last_change(pair)) in part:
                placed.append((seq, pair))
        placed.sort(key=itemgetter(0), reverse=reading.backwards)
        for start in range(0, len(placed), _LOOKUPS):
            some = placed[start : start + _LOOKUPS]
            if partial := [p for _, p in some if not (p.ask and p.end and p.ask.data)]:
                await asyncio.gather(*map(self._scanner.complete, partial))
            elif start % _PER_ITERATION < _LOOKUPS:
                await asyncio.sleep(0)
            for seq, pair in some:
                fields = self._exchange(pair) if _place(pair, reading.order) == seq else None
                if fields and reading.selection.takes(fields):
                    yield seq, fields
                pair.ask = pair.end = None  # so that what was looked up does not pile up in memory
