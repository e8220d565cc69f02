"""The history stream: an ask's record and its outcome, each written once."""

from ...protocol.escaping import escape
from ..nats.cursor import collect
from ..nats.jetstream import JetStream, Stored
from ..records import AskRecord, EndRecord, Heading
from ..subjects import Subjects

# `<from> <to>`, escaped as in subjects, so that one agent's records can be found without their bodies.
PARTIES = "Hermes-Parties"

_WINDOW = 1000


def _headers(record: Heading) -> dict[str, str]:
    return {PARTIES: f"{escape(record.sender)} {escape(record.to)}"}


class History:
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
        return await self._current(other, record) or await self.end(record)

    async def outcome_of(self, ask: Heading) -> EndRecord | None:
        stored = await self._js.last(self.stream, self._subjects.end(ask.request_id))
        return await self._current(stored, ask) if stored else None

    async def _current(self, stored: Stored, ask: Heading) -> EndRecord | None:
        """Return the outcome, or remove it if it is left from an earlier ask with the same id.

        A purge can take an ask's record and leave its outcome. The idempotency key is then free, and
        looking for such an outcome before every ask would cost each one a read.
        """
        end = EndRecord.decode(stored.data)
        if end.started_at != ask.started_at:
            record = await self._js.last(self.stream, self._subjects.ask(ask.request_id))
            if (
                record
                and record.seq > stored.seq
                and AskRecord.decode(record.data).started_at != end.started_at
            ):
                await self._js.purge(self.stream, before=stored.seq + 1, subject=stored.subject)
                return None
        return end

    def is_ask(self, stored: Stored) -> bool:
        return stored.subject.startswith(self._subjects.ask(""))

    async def locate(self, request_id: str) -> int | None:
        """Return the sequence of the ask's record."""
        stored = await self._js.last(self.stream, self._subjects.ask(request_id))
        return stored.seq if stored else None

    async def was_purged(self, request_id: str) -> bool:
        """Say whether retention took the record of an ask that had one, as against NATS losing its store."""
        return not await self.locate(request_id) and (await self._js.state(self.stream))["first_seq"] > 1

    async def read_ask(self, request_id: str) -> AskRecord | None:
        stored = await self._js.last(self.stream, self._subjects.ask(request_id))
        return AskRecord.decode(stored.data) if stored else None

    async def read_end(self, request_id: str) -> EndRecord | None:
        stored = await self._js.last(self.stream, self._subjects.end(request_id))
        return EndRecord.decode(stored.data) if stored else None

    async def recent(self, agent: str, count: int, depth: int) -> list[str]:
        """Return the ids of the agent's last `count` asks, newest first, from the last `depth` records."""
        state = await self._js.state(self.stream)
        stop, floor = state["last_seq"] + 1, max(state["first_seq"], state["last_seq"] - depth, 1)
        asks, name = self._subjects.ask(""), escape(agent)
        found: list[str] = []
        while stop > floor and len(found) < count:
            start = max(floor, stop - _WINDOW)
            for stored in reversed(
                await collect(self._js, self.stream, start=start, stop=stop, headers_only=True)
            ):
                if (
                    stored.subject.startswith(asks)
                    and name in (stored.header(PARTIES.encode()) or "").split()
                ):
                    found.append(stored.subject.removeprefix(asks))
            stop = start
        return found[:count]
