"""Following history in order, headers only, through the fold."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from itertools import accumulate, pairwise

from msgspec import Struct

from ..emitter import Emitter
from ..nats.bucket import Bucket
from ..nats.cursor import CursorLost, keep_reading, open_cursor, scan
from ..nats.errors import StorageFull, Unavailable
from ..nats.jetstream import CONFIRM_SECONDS, JetStream, Stored
from . import fold
from .history.stream import History
from .records import Record

CHECKPOINT_KEY = "checkpoint.asks"
_CHECKPOINT_PLACES = 150_000  # as many as surely fit one message
# A checkpoint's records are scanned where this many lie this close together, and else read one by one.
_RUN, _GAP = 32, 16
_STALLED_READS = 4  # each waits up to a second


class Checkpoint(Record, frozen=True, kw_only=True):
    """Which of the records up to `seq` are those of open asks. A bridge that starts can skip the rest."""

    seq: int
    at: int  # when the record at `seq` was stored; 0 if that is not known
    steps: list[int]  # from each of their sequences to the next

    @classmethod
    def of(cls, state: fold.State, seq: int, at: int) -> "Checkpoint":
        """`state` is what the records up to `seq` add up to."""
        seqs = fold.needed(state)
        if len(seqs) > _CHECKPOINT_PLACES:
            del seqs[_CHECKPOINT_PLACES:]
            seq, at = seqs[-1], 0
        return cls(seq=seq, at=at, steps=[b - a for a, b in pairwise([0, *seqs])])


class Changed(Struct, frozen=True):
    """A record has opened, claimed or ended an ask."""

    request_id: str
    standing: fold.Standing | None
    status: str | None  # how it ended


class Rebuilt(Struct, frozen=True):
    """History was read anew, so any ask may have changed."""

    open: dict[str, fold.Standing]


class Log:
    """Keeps `state` current. A writer calls `reach` with its record's sequence, and then reads `state`."""

    def __init__(self, js: JetStream, history: History, checkpoints: Bucket) -> None:
        self.state = fold.State()
        self.position = 0  # every record up to this sequence has been applied
        self.synced = asyncio.Event()  # set while `state` is whole, and being kept current
        self.changes = Emitter[Changed | Rebuilt]()
        self.records = Emitter[Stored]()  # each as it is read, with no body
        self.records_read = 0
        self._js = js
        self._history = history
        self._stream = history.stream
        self._checkpoints = checkpoints
        self._stored_at = 0  # the time of the record at `position`
        self._is_whole = False  # `Rebuilt` has been emitted for this `state`, so changes are emitted too
        self._wanted = 0  # the highest sequence that is known to have been given out
        self._moved = asyncio.Event()
        self._checkpointed = 0
        self._before_loss: Checkpoint | None = None  # what was known of records that history no longer has

    async def reach(self, seq: int, seconds: float = CONFIRM_SECONDS) -> None:
        """Wait until the record at this sequence has been applied. Raises Unavailable."""
        self._wanted, deadline = max(self._wanted, seq), time.monotonic() + seconds
        while self.position < seq or not self.synced.is_set():
            if time.monotonic() > deadline:
                raise Unavailable(f"The bridge did not catch up with NATS within {seconds:g} s")
            await self._moved.wait()

    async def catch_up(self) -> None:
        """Wait until every write that was confirmed before this call has been applied. Raises Unavailable."""
        await self.reach((await self._js.state(self._stream))["last_seq"])

    async def wait_for_leader(self) -> None:
        """Wait until a read of history would show all that has been applied. Raises Unavailable.

        On a cluster we may follow a replica that stores a record before the leader, which answers reads.
        """
        position, deadline = self.position, time.monotonic() + CONFIRM_SECONDS
        while (await self._js.state(self._stream))["last_seq"] < min(position, self.position):
            if time.monotonic() > deadline:
                raise Unavailable(f"The leader of {self._stream} is behind its replicas")
            await asyncio.sleep(0.02)

    async def time_out_waits(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            self._wake()

    async def follow(self) -> None:
        await keep_reading(self._js, self._stream, self._read, self.synced)

    async def _read(self) -> None:
        """Apply the records after `position`. Return if retention has purged one that we had yet to read."""
        if not (self._is_whole and await self._goes_on_from(self.position, self._stored_at)):
            await self._begin_anew()
        if (last := await self._last_if_none_missed()) is None:
            return
        start, empty_reads = self.position + 1, 0
        async with open_cursor(self._js, self._stream, start=start, headers_only=True, wait=True) as cursor:
            while last is not None:
                if self.position >= last and self._before_loss:
                    await self._end_revived(self._before_loss)
                    self._before_loss, last = None, await self._last_if_none_missed()
                    continue
                if self.position >= last and not self.synced.is_set():
                    self._report_synced()
                self._wake()
                # On a replica that is behind, nats-server 2.10 starts a consumer earlier than it was told to.
                batch = [stored for stored in await cursor.read() if stored.seq > self.position]
                # Erasing leaves holes, and so does a purge that overtakes us. Only the purge loses events.
                if batch:
                    if batch[-1].seq > self.position + len(batch):
                        last = await self._last_if_none_missed()
                    if last is not None:
                        self._apply(batch)
                    empty_reads = 0
                elif self.position < max(self._wanted, last):
                    if not await self._js.next(self._stream, self.position + 1):
                        last = await self._skip_deleted_end()
                    elif (empty_reads := empty_reads + 1) == _STALLED_READS:
                        raise CursorLost("The replica that we follow is behind its leader")

    async def _last_if_none_missed(self) -> int | None:
        extent = await self._js.state(self._stream)
        return None if extent["first_seq"] > self.position + 1 else int(extent["last_seq"])

    async def _skip_deleted_end(self) -> int | None:
        """History's newest records have been deleted, so no read would bring us up to them."""
        self._wanted = 0
        last = await self._last_if_none_missed()
        if last and last > self.position and not await self._js.next(self._stream, self.position + 1):
            if await self._last_if_none_missed() is None:
                return None
            self.position, self._stored_at = last, 0
        return last

    def _apply(self, records: Iterable[Stored]) -> None:
        asks = self.state.open
        for stored in records:
            self.records_read += 1
            self.records.emit(stored)
            if stored.seq > self.position:
                self.position, self._stored_at = stored.seq, stored.time
            if event := self._history.event(stored):
                before = asks.get(event.request_id)
                fold.apply(self.state, event)
                if self._is_whole and (after := asks.get(event.request_id)) is not before:
                    status = event.status if isinstance(event, fold.Ended) else None
                    self.changes.emit(Changed(event.request_id, after, status))

    def _report_synced(self) -> None:
        self.synced.set()
        if not self._is_whole:
            self._is_whole = True
            self.changes.emit(Rebuilt(self.state.open))

    def _wake(self) -> None:
        self._moved.set()
        self._moved.clear()

    async def _goes_on_from(self, seq: int, stored_at: int) -> bool:
        """Say whether history has all that follows this record, and has not lost the record itself."""
        if (found := await self._js.next(self._stream, seq)) and found.seq == seq:
            return not (stored_at and found.has_taken_place_of(seq, stored_at))
        extent = await self._js.state(self._stream)
        if extent["last_seq"] < seq:
            await asyncio.sleep(1)  # a node that has only just become leader can answer from behind
            extent = await self._js.state(self._stream)
        return bool(extent["first_seq"] - 1 <= seq <= extent["last_seq"])

    async def _begin_anew(self) -> None:
        """Begin at the checkpoint or, if there is none that fits, at the start of history."""
        if self._is_whole:
            self._before_loss = self._checkpoint()
        self.state, self._is_whole, self._wanted = fold.State(), False, 0
        stored = await self._checkpoints.get(CHECKPOINT_KEY)
        checkpoint = Checkpoint.decode_or_none(stored.data) if stored else None
        if checkpoint and await self._goes_on_from(checkpoint.seq, checkpoint.at):
            self.position, self._stored_at = checkpoint.seq, checkpoint.at
            for run in _runs(accumulate(checkpoint.steps)):
                await self._replay(run)
        else:
            self.position = max((await self._js.state(self._stream))["first_seq"] - 1, 0)
            self._stored_at, self._before_loss = 0, self._before_loss or checkpoint
        self._checkpointed = self.position

    async def _end_revived(self, known: Checkpoint) -> None:
        """An ask that had ended is open again if NATS has lost its outcome. It must not run again."""
        were_open = set(accumulate(known.steps))
        for ask in list(self.state.open.values()):
            if ask.first_seq <= known.seq and ask.first_seq not in were_open:
                record = await self._history.stored_ask(ask.entry.request_id)
                if record and record.time <= known.at:  # else its sequence was given out again
                    with suppress(StorageFull):
                        await self._history.end_as_lost(ask.entry, known.at)

    async def _replay(self, seqs: list[int]) -> None:
        """A record that has gone since was that of an ask which has ended or moved, as later ones say."""
        if len(seqs) >= _RUN and seqs[-1] - seqs[0] <= len(seqs) * _GAP:
            wanted = set(seqs)
            reading = scan(self._js, self._stream, start=seqs[0], stop=seqs[-1] + 1, headers_only=True)
            async with aclosing(reading) as batches:
                async for batch in batches:
                    self._apply(stored for stored in batch if stored.seq in wanted)
        else:
            found = await asyncio.gather(*(self._js.next(self._stream, seq) for seq in seqs))
            self._apply(one for one, seq in zip(found, seqs, strict=True) if one and one.seq == seq)

    async def save_checkpoint(self) -> None:
        """Raises Unavailable. It costs by the open asks, so it waits for as many new records."""
        position, due_after = self.position, max(len(self.state.open), 1)
        if self.synced.is_set() and position - self._checkpointed >= due_after:
            await self._checkpoints.replace(CHECKPOINT_KEY, self._checkpoint().encode())
            self._checkpointed = position

    def _checkpoint(self) -> Checkpoint:
        return Checkpoint.of(self.state, self.position, self._stored_at)


def _runs(seqs: Iterable[int]) -> list[list[int]]:
    """Cut sequences into runs of `_RUN`, or longer ones for as long as they lie close together."""
    runs: list[list[int]] = []
    for seq in seqs:
        run = runs[-1] if runs else []
        if run and (len(run) < _RUN or seq - run[0] <= len(run) * _GAP):
            run.append(seq)
        else:
            runs.append([seq])
    return runs
