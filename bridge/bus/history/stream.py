"""The history stream: an ask's record and its outcome, each written once."""

from collections.abc import Iterable

from ...protocol.escaping import escape
from .. import reuse
from ..nats.cursor import collect
from ..nats.jetstream import JetStream, Stored
from ..records import AskRecord, EndRecord, Heading
from ..subjects import Subjects

# `<from> <to>`, escaped as in subjects, so that one agent's records can be found without their bodies.
PARTIES = "Hermes-Parties"

_BATCH = 1000


def _headers(record: Heading) -> dict[str, str]:
    return {PARTIES: f"{escape(record.sender)} {escape(record.to)}"}


def is_between(stored: Stored, names: Iterable[str]) -> bool:
    """Say whether each of these agents is the asker or the target of a record, by its header alone."""
    return set(map(escape, names)).issubset((stored.header(PARTIES.encode()) or "").split())


class History:
    """Writes and reads the records of single asks."""

    def __init__(self, js: JetStream, subjects: Subjects) -> None:
        self.stream = subjects.store("history")
        self._js = js
        self._subjects = subjects

    async def ensure(self) -> None:
        # No limits: the server would evict an open ask's record, and accept a second outcome once the
        # first was gone. Retention is ours.
        await self._js.ensure(self.stream, [self._subjects.under("log", ">")], deny_delete=True)

    async def begin(self, record: AskRecord) -> AskRecord:
        """Return the record that holds this request id: `record` itself if this write was the first."""
        subject = self._subjects.ask(record.request_id)
        other = await self._js.write_first(self.stream, subject, record.encode(), _headers(record))
        return record if other is None else AskRecord.decode(other.data)

    async def end(self, record: EndRecord) -> EndRecord:
        """Return the ask's one outcome: `record` itself if this write was the first."""
        subject = self._subjects.end(record.request_id)
        other = await self._js.write_first(self.stream, subject, record.encode(), _headers(record))
        if other is None:
            return record
        return await self._own_outcome(other, record) or await self.end(record)

    async def outcome_of(self, ask: Heading) -> EndRecord | None:
        stored = await self._js.last(self.stream, self._subjects.end(ask.request_id))
        return await self._own_outcome(stored, ask) if stored else None

    async def _own_outcome(self, stored: Stored, ask: Heading) -> EndRecord | None:
        """Return the outcome, or purge it if it is left over from an earlier ask with the same id."""
        end = EndRecord.decode_for(ask, stored.data, stored.time)
        if end.started_at != ask.started_at:
            record = await self._js.last(self.stream, self._subjects.ask(ask.request_id))
            if reuse.is_leftover_outcome(stored, record, ask):
                await self._js.purge(self.stream, before=stored.seq + 1, subject=stored.subject)
                return None
        return end

    def is_ask(self, stored: Stored) -> bool:
        return stored.subject.startswith(self._subjects.ask(""))

    def is_outcome(self, stored: Stored) -> bool:
        return stored.subject.startswith(self._subjects.end(""))

    async def locate(self, request_id: str) -> int | None:
        """Return the sequence of the ask's record."""
        stored = await self._js.last(self.stream, self._subjects.ask(request_id))
        return stored.seq if stored else None

    async def has_outcome(self, request_id: str) -> bool:
        return await self._js.last(self.stream, self._subjects.end(request_id)) is not None

    async def was_purged(self, request_id: str) -> bool:
        """Say whether an accepted ask's record is gone through retention, and not through a lost store."""
        return not await self.locate(request_id) and (await self._js.state(self.stream))["first_seq"] > 1

    async def read_ask(self, request_id: str) -> AskRecord | None:
        """Raises Unreadable, as `read_end` does."""
        stored = await self._js.last(self.stream, self._subjects.ask(request_id))
        return AskRecord.decode(stored.data) if stored else None

    async def read_end(self, request_id: str) -> EndRecord | None:
        stored = await self._js.last(self.stream, self._subjects.end(request_id))
        return EndRecord.decode(stored.data) if stored else None

    async def recent(self, agent: str, count: int, depth: int) -> list[str]:
        """Return the ids of the agent's last `count` asks, newest first, from the last `depth` records."""
        state = await self._js.state(self.stream)
        stop, floor = state["last_seq"] + 1, max(state["first_seq"], state["last_seq"] - depth, 1)
        found: list[str] = []
        while stop > floor and len(found) < count:
            start = max(floor, stop - _BATCH)
            for stored in reversed(
                await collect(self._js, self.stream, start=start, stop=stop, headers_only=True)
            ):
                if self.is_ask(stored) and is_between(stored, [agent]):
                    found.append(stored.subject.rpartition(".")[2])
            stop = start
        return found[:count]
