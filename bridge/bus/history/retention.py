"""Purging the oldest history, and with it the index and files, but never past an open ask.

Every bridge does this on its own. A purge names a sequence, so a late or repeated one takes nothing more.
"""

import asyncio
import logging
from contextlib import aclosing, suppress
from typing import Any

from ...config.settings import Retention as Settings
from ..clock import Clock
from ..deadlines import Deadlines
from ..errors import Unavailable
from ..files import FileStore
from ..nats.cursor import collect, scan
from ..nats.jetstream import JetStream, Stored, milliseconds
from ..records import Turn
from .index import Index
from .stream import History

logger = logging.getLogger("bridge")

_PASS_SECONDS = 0.5
_TIDY_SECONDS = 2
# A limit is overrun by this share before a purge, so that each purge is worth its cost.
_SLACK = 0.01
# Up to this `max_asks`, asks are counted one by one. Above it, as half the records.
_COUNTED = 500
_AT_ONCE = 16
# An index record is never written longer than this before its ask's.
_INDEX_LEAD_MS = 120_000
# However fast history turns over, a file stays this long, for its uploader to send or its reader to fetch.
_FILE_MS = 3_600_000

State = dict[str, Any]


def _sequences(state: State) -> range:
    return range(state["first_seq"], state["last_seq"] + 1)


def _stored_size(heading: Stored) -> int:
    """What the server counts for a record that was read without its body."""
    size = heading.header(b"Nats-Msg-Size") or "0"
    return 34 + len(heading.subject) + len(heading.headers) - len(f"Nats-Msg-Size: {size}\r\n") + int(size)


class Retention:
    """Keeps history within the `history` settings."""

    def __init__(
        self,
        settings: Settings,
        js: JetStream,
        clock: Clock,
        history: History,
        deadlines: Deadlines,
        index: Index,
        files: FileStore,
    ) -> None:
        self.is_full = False  # history is over `max_bytes`, and an open ask is in the way
        self._settings = settings
        self._max_age_ms = int(settings.max_age_days * 86_400_000)
        self._js = js
        self._clock = clock
        self._history = history
        self._deadlines = deadlines
        self._index = index
        self._files = files
        # For each open ask, a sequence that its record is not before; exact for those in `_located`.
        self._floors: dict[str, int] = {}
        self._located: set[str] = set()
        self._surveyed = 0  # every open ask with a record up to this sequence is in `_floors`
        self._counted = (0, 0)  # history's last sequence, and the cut that a count then gave

    async def run(self) -> None:
        while True:
            try:
                await self.trim()
            except Unavailable:
                self._floors, self._located, self._surveyed = {}, set(), 0
            await asyncio.sleep(_PASS_SECONDS)
            await self._deadlines.bucket.synced.wait()

    async def trim(self) -> None:
        """Bring history within its limits, as far as open asks allow. Raises Unavailable."""
        stream = self._history.stream
        state = await self._js.state(stream)
        first = max(state["first_seq"], 1)
        await self._survey(state["last_seq"])
        blocked = any(self._floors[request_id] <= first for request_id in self._located)
        if state["messages"] and not blocked:
            wanted = max(await self._by_age(state), await self._by_count(state), await self._by_size(state))
            if wanted > first:
                cut = await self._spare_open(min(wanted, state["last_seq"] + 1))
                if cut > first:
                    await self._js.purge(stream, before=cut)
                if blocked := cut < wanted:
                    state = await self._js.state(stream)
        self._set_full(blocked and state["bytes"] > self._settings.max_bytes)

    def _set_full(self, is_full: bool) -> None:
        if is_full and not self.is_full:
            oldest = min(self._floors, key=self._floors.__getitem__, default="")
            logger.error("History is over max_bytes, so new asks are refused until ask %s ends", oldest)
        elif self.is_full and not is_full:
            logger.info("History has room again")
        self.is_full = is_full

    async def _survey(self, last_seq: int) -> None:
        """Note every open ask whose record could be at or before `last_seq`.

        An entry is written before its record, so once our copy of the bucket is current it has them all.
        """
        if last_seq < self._surveyed:  # the stream was made anew
            self._floors, self._surveyed = {}, 0
        if last_seq != self._surveyed:
            await self._deadlines.bucket.catch_up()
        known, fresh = self._floors, self._surveyed + 1
        self._floors = {key: known.get(key, fresh) for key in self._deadlines.open_ids()}
        self._located = {key for key in self._located if key in known and key in self._floors}
        self._surveyed = last_seq

    async def _spare_open(self, cut: int) -> int:
        """Return `cut`, or the sequence of the oldest open ask's record if that comes first."""

        async def locate(request_id: str) -> None:
            if seq := await self._history.locate(request_id):
                self._located.add(request_id)
            self._floors[request_id] = seq or self._surveyed + 1

        unsure = [key for key, floor in self._floors.items() if floor < cut and key not in self._located]
        for start in range(0, len(unsure), _AT_ONCE):
            await asyncio.gather(*map(locate, unsure[start : start + _AT_ONCE]))
        return min([cut, *self._floors.values()])

    async def _by_age(self, state: State) -> int:
        oldest = self._clock.wall() - self._max_age_ms
        if milliseconds(state["first_ts"]) >= oldest - min(self._max_age_ms * _SLACK, 60_000):
            return 0
        return await self._js.seek(self._history.stream, oldest, _sequences(state))

    async def _by_count(self, state: State) -> int:
        limit, end = self._settings.max_asks, int(state["last_seq"]) + 1
        # An ended ask has two records, and an open one has one.
        records = max(2 * limit - len(self._floors), limit)
        if state["messages"] <= records * (1 + _SLACK):
            return 0
        if limit > _COUNTED:
            return end - records
        # Half the records is only an estimate of the asks, and too rough for a small limit.
        if self._counted[0] != end:
            start = max(1, end - 2 * (limit + _COUNTED))
            headings = await collect(self._js, self._history.stream, start=start, stop=end, headers_only=True)
            asks = [stored.seq for stored in headings if self._history.is_ask(stored)]
            self._counted = end, asks[-limit] if len(asks) >= limit else start
        return self._counted[1]

    async def _by_size(self, state: State) -> int:
        if state["bytes"] <= self._settings.max_bytes:
            return 0
        cut, excess = 0, state["bytes"] - self._settings.max_bytes * (1 - _SLACK)
        async with aclosing(scan(self._js, self._history.stream, headers_only=True)) as batches:
            async for batch in batches:
                for heading in batch:
                    if not cut and heading.seq != state["first_seq"]:
                        return 0  # another bridge has purged since, so `excess` is out of date
                    cut, excess = heading.seq + 1, excess - _stored_size(heading)
                    if excess <= 0:
                        return cut
        return cut

    async def tidy(self) -> None:
        """Let the index and the files follow history."""
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            await self._deadlines.bucket.synced.wait()
            with suppress(Unavailable):
                now, state = self._clock.wall(), await self._js.state(self._history.stream)
                purged_until = 0
                if state["first_seq"] > 1:
                    purged_until = milliseconds(state["first_ts"]) if state["messages"] else now
                    await self._trim_index(purged_until)
                before = max(now - self._max_age_ms, min(purged_until, now - _FILE_MS))
                await self._files.expire(before, self._is_kept)

    async def _trim_index(self, until: int) -> None:
        stream = self._index.stream
        state = await self._js.state(stream)
        if not state["messages"]:
            return
        cut = state["first_seq"]
        if milliseconds(state["first_ts"]) < until - _INDEX_LEAD_MS:
            cut = await self._js.seek(stream, until - _INDEX_LEAD_MS, _sequences(state))
        for _ in range(100):  # under load the rest goes by its time, a little later
            stored = await self._js.next(stream, cut)
            if not stored or stored.time > until:
                break
            if (turn := Turn.decode_or_none(stored.data)) and await self._is_kept(turn.request_id):
                break
            cut = stored.seq + 1
        if cut > state["first_seq"]:
            await self._js.purge(stream, before=cut)

    async def _is_kept(self, request_id: str) -> bool:
        """Say whether anything of an ask is stored. Reading in the order of writing misses none."""
        return bool(
            await self._deadlines.is_open(request_id)
            or await self._history.locate(request_id)
            or await self._history.has_outcome(request_id)
        )
