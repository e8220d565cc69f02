"""History read a window of sequences at a time, in either direction and in bounded memory."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

from ...protocol.ids import first_ask_of
from ..bus import Bus
from ..nats.cursor import scan
from ..nats.jetstream import Stored, milliseconds
from ..records import Heading, Turn

_FIRST_SPAN = 512
_MAX_SPAN = 4000
_MAX_BYTES = 4 * 1024 * 1024


class Extent(NamedTuple):
    """What the stream holds: its sequences, and when the first and the last were stored."""

    sequences: range
    first_at: int = 0
    last_at: int = 0


@dataclass(slots=True)
class Pair:
    """An ask's two records. Either can be missing, and either can have been stored first."""

    request_id: str
    ask: Stored | None = None
    end: Stored | None = None

    @property
    def outcome(self) -> Stored | None:
        """`end`, unless it is left from an earlier ask that had the same idempotency key."""
        if self.ask and self.end and self.end.seq < self.ask.seq:
            began = {Heading.decode(stored.data).started_at for stored in (self.ask, self.end)}
            return self.end if len(began) == 1 else None
        return self.end


class Windows:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._js = bus.js
        self._stream = bus.history.stream

    async def extent(self) -> Extent:
        state = await self._js.state(self._stream)
        if not state["messages"]:
            return Extent(range(0))
        times = milliseconds(state["first_ts"]), milliseconds(state["last_ts"])
        return Extent(range(state["first_seq"], state["last_seq"] + 1), *times)

    async def first_since(self, at: int, sequences: range) -> int:
        """Return the first of `sequences` that was stored at or after a time, or their end."""
        return await self._js.seek(self._stream, at, sequences)

    async def walk(
        self, sequences: range, *, backwards: bool, headers_only: bool
    ) -> AsyncGenerator[tuple[range, list[Pair]]]:
        """Yield each window with the records in it. JetStream reads only forwards, hence windows."""
        span = _FIRST_SPAN
        while sequences:
            window = sequences[-span:] if backwards else sequences[:span]
            pairs, size = await self._read(window, headers_only)
            if size > _MAX_BYTES and len(window) > 1:
                span = max(len(window) // 8, 1)
                continue
            yield window, pairs
            sequences = sequences[:-span] if backwards else sequences[span:]
            if size < _MAX_BYTES // 2:
                span = min(span * 2, _MAX_SPAN)

    async def _read(self, window: range, headers_only: bool) -> tuple[list[Pair], int]:
        """Return the window's records and their size. It gives up once they are too large."""
        pairs: dict[str, Pair] = {}
        size, asks = 0, self._bus.subjects.ask("")
        reading = scan(
            self._js, self._stream, start=window.start, stop=window.stop, headers_only=headers_only
        )
        async with aclosing(reading) as batches:
            async for batch in batches:
                for stored in batch:
                    size += len(stored.data)
                    request_id = stored.subject.rpartition(".")[2]
                    pair = pairs.get(request_id) or pairs.setdefault(request_id, Pair(request_id))
                    if stored.subject.startswith(asks):
                        pair.ask = stored
                    else:
                        pair.end = stored
                if size > _MAX_BYTES:
                    break
        return list(pairs.values()), size

    async def ask(self, request_id: str) -> Stored | None:
        return await self._js.last(self._stream, self._bus.subjects.ask(request_id))

    async def complete(self, pair: Pair) -> None:
        """Look up what the window did not hold, or held only the headers of."""
        if not (pair.ask and pair.ask.data):
            pair.ask = await self.ask(pair.request_id)
        if pair.ask and not (pair.end and pair.end.data):
            pair.end = await self._js.last(self._stream, self._bus.subjects.end(pair.request_id))

    async def turns(self, conversation_id: str) -> dict[str, int]:
        """Return a conversation's request ids in order, each with a number that retention does not shift."""
        index, turns = self._bus.index, {first_ask_of(conversation_id): 0}
        reading = scan(self._js, index.stream, subject=index.subject("turn", conversation_id))
        async with aclosing(reading) as batches:
            async for batch in batches:
                for stored in batch:
                    turns.setdefault(Turn.decode(stored.data).request_id, stored.seq)
        return turns
