"""Where each agent's records are in history, so that its reads pass over everyone else's.

History is cut into blocks of sequences. Once a block is full, the caretaker reads its headers and writes to
the index stream a page for each agent that is in it, and then a mark:

index.party.<name>.<start>    the agent's asks and outcomes in the block that begins at `start`
index.party.through           every block before this sequence has its pages

A page only says where to look. What no page covers is scanned, so a read is right however far behind the
caretaker is, and purging `index.party.>` only has the pages written again. Retention trims the stream from
its start, so the pages that are whole are those between the first mark that is left and the last.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing, suppress
from itertools import pairwise
from typing import NamedTuple

from ...nats.conditions import only_after
from ...nats.cursor import scan
from ...nats.errors import Rejected
from ...nats.jetstream import NO_STREAM, JetStream, Stored
from ...protocol.escaping import escape
from ...protocol.ids import random_id
from ..records import Record
from .index import Index
from .stream import History, parties_of

# Stored pages depend on it. A longer block takes fewer writes, and leaves each read a longer tail to scan.
BLOCK = 2000
_PAUSE_SECONDS = 0.02  # between blocks, so that catching up leaves room for asks
_WRITES_AT_ONCE = 16


class Page(Record, frozen=True, kw_only=True):
    """One agent's records in a block, as distances from its start."""

    asks: list[int]
    ends: list[int]


class Mark(Record, frozen=True, kw_only=True):
    """How far the pages go."""

    run: str  # the same for all the marks since the pages were last begun
    through: int
    # The last record that was read, which shows whether history has been replaced since.
    seq: int = 0
    at: int = 0


class _Marks(NamedTuple):
    """The sequences of history that have pages, and the last mark with its own sequence."""

    covered: range
    last: Mark
    last_seq: int


class Stretch(NamedTuple):
    """Some sequences, and those of them that the agents may have. With None, any may be theirs."""

    sequences: range
    own: list[int] | None


def _block_of(seq: int) -> int:
    return seq - seq % BLOCK


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


class PartyIndex:
    """Writes the pages, and tells a reader by them which parts of history to read."""

    def __init__(self, js: JetStream, history: History, index: Index) -> None:
        """`js` must not free the reserve when the store is full: that room is for open asks."""
        self._js = js
        self._history = history
        self._index = index
        self._marks_subject = index.subject("party", "through")

    async def stretches(
        self, names: Collection[str], sequences: range, *, backwards: bool, with_outcomes: bool
    ) -> AsyncGenerator[Stretch]:
        """Yield all of `sequences` in order, for a reader of the records that have each of these parties."""
        covered, blocks = range(0), set[int]()
        if names and len(sequences) > BLOCK:
            with suppress(Rejected):  # the index stream is gone
                covered, blocks = await self._blocks_with(names, sequences)
        edges = {sequences.start, sequences.stop}
        if covered:
            edges.update([covered.start, covered.stop])
            edges.update(edge for start in blocks for edge in (start, start + BLOCK) if edge in covered)
        parts = [range(*pair) for pair in pairwise(sorted(edges))] if sequences else []
        for part in reversed(parts) if backwards else parts:
            if part.start not in covered:
                yield Stretch(part, None)
            elif _block_of(part.start) in blocks:
                yield Stretch(part, await self._own(names, part, with_outcomes))
            else:
                yield Stretch(part, [])

    async def _blocks_with(self, names: Collection[str], sequences: range) -> tuple[range, set[int]]:
        """Return the part of `sequences` that has pages, and the blocks in which all these agents are."""
        if not (last := await self._js.last(self._index.stream, self._marks_subject)):
            return range(0), set()
        listed = [await self._blocks_of(name, last.seq) for name in names]
        # The first mark is read last, so it shows a purge that took pages before they were listed.
        if None in listed or not (marks := await self._marks(last)):
            return range(0), set()
        return _overlap(marks.covered, sequences), set.intersection(*(one or set() for one in listed))

    async def _blocks_of(self, name: str, mark_seq: int) -> set[int] | None:
        """Return None if the list is cut short, or is from a server that lacks the mark."""
        query = {"subjects_filter": self._index.subject("party", escape(name), "*")}
        info = await self._js.info(self._index.stream, query)
        subjects = info["state"].get("subjects") or {}
        if info["state"]["last_seq"] < mark_seq or info.get("total", 0) > len(subjects):
            return None
        return {int(subject.rpartition(".")[2]) for subject in subjects}

    async def _own(self, names: Collection[str], part: range, with_outcomes: bool) -> list[int] | None:
        start, offsets = _block_of(part.start), []
        for name in names:
            stored = None
            with suppress(Rejected):
                subject = self._index.subject("party", escape(name), str(start))
                stored = await self._js.last(self._index.stream, subject)
            if not (page := stored and Page.decode_or_none(stored.data)):
                return None
            offsets.append({*page.asks, *(page.ends if with_outcomes else ())})
        return [start + offset for offset in sorted(set.intersection(*offsets)) if start + offset in part]

    async def _marks(self, newest: Stored) -> _Marks | None:
        """Return None if the pages were purged since this mark was read, or are of another history."""
        oldest = await self._js.next(self._index.stream, 1, self._marks_subject)
        first, last = oldest and Mark.decode_or_none(oldest.data), Mark.decode_or_none(newest.data)
        if not (first and last and first.run == last.run):
            return None
        if last.seq:
            # A single record is removed only once a later one has replaced it.
            found = await self._js.next(self._history.stream, last.seq)
            if found is None or found.has_taken_place_of(last.seq, last.at):
                return None
        return _Marks(range(first.through, last.through), last, newest.seq)

    async def add_blocks(self, may_write: Callable[[], bool]) -> None:
        """Write the pages of every block that is full. Raises Unavailable."""
        while may_write() and await self.add_block():
            await asyncio.sleep(_PAUSE_SECONDS)

    async def add_block(self) -> bool:
        """Write the pages of the next block, and say whether it was full. Raises Unavailable.

        Two bridges that do this at once write the same pages, and only one of them the mark.
        """
        state = await self._js.state(self._history.stream)
        oldest, full = _block_of(state["first_seq"]), _block_of(state["last_seq"] + 1)
        if oldest >= full:
            return False
        marks = await self._resume(oldest)
        start = max(marks.last.through, oldest)
        if start >= full or not (read := await self._read_block(start)):
            return False
        pages, last = read
        writes = [(self._index.subject("party", name, str(start)), page) for name, page in pages.items()]
        for at in range(0, len(writes), _WRITES_AT_ONCE):
            some = writes[at : at + _WRITES_AT_ONCE]
            await asyncio.gather(*(self._js.append(subject, page.encode()) for subject, page in some))
        mark = Mark(run=marks.last.run, through=start + BLOCK, seq=last.seq, at=last.time)
        await self._write_mark(mark, after=marks.last_seq)
        return True

    async def _resume(self, oldest: int) -> _Marks:
        """Return the marks to go on from. Begin again if they are void, or early pages are missing."""
        try:
            newest = await self._js.last(self._index.stream, self._marks_subject)
        except Rejected as error:
            if error.code == NO_STREAM:
                await self._index.ensure()
            raise
        if newest:
            if (marks := await self._marks(newest)) and marks.covered.start <= oldest + BLOCK:
                return marks
            await self._js.purge(self._index.stream, subject=self._index.subject("party", ">"))
        mark = Mark(run=random_id(), through=oldest)
        return _Marks(range(0), mark, await self._write_mark(mark, after=0))

    async def _write_mark(self, mark: Mark, *, after: int) -> int:
        """Naming the mark before it keeps it from vouching for pages that were purged meanwhile."""
        return await self._js.append(self._marks_subject, mark.encode(), only_after(after))

    async def _read_block(self, start: int) -> tuple[dict[str, Page], Stored] | None:
        """Return its pages and the last record read; None if history no longer reaches its end."""
        pages = defaultdict[str, Page](lambda: Page(asks=[], ends=[]))
        history, stop = self._history, start + BLOCK
        async with aclosing(scan(self._js, history.stream, start=start, headers_only=True)) as batches:
            async for batch in batches:
                for stored in batch:
                    if stored.seq < stop and (
                        (is_ask := history.is_ask(stored)) or history.is_outcome(stored)
                    ):
                        for name in filter(None, set(parties_of(stored))):
                            (pages[name].asks if is_ask else pages[name].ends).append(stored.seq - start)
                    if stored.seq >= stop - 1:
                        return pages, stored
        return None
