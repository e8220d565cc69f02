"""Recent refusals, in a small stream of their own so that a noisy agent cannot flush history."""

from .nats.cursor import collect
from .nats.jetstream import JetStream
from .records import RefusalRecord
from .subjects import Subjects

_KEPT = 500


class Refusals:
    """The last few hundred refused asks, for the web page."""

    def __init__(self, js: JetStream, subjects: Subjects) -> None:
        self.stream = subjects.store("refusals")
        self._js = js
        self._subject = subjects.under("refused")

    async def ensure(self) -> None:
        await self._js.ensure(self.stream, [self._subject], max_msgs=_KEPT)

    def add(self, record: RefusalRecord) -> None:
        self._js.wire.publish(self._subject, record.encode())

    async def recent(self, count: int) -> list[RefusalRecord]:
        """Return the last `count`, oldest first."""
        start = (await self._js.state(self.stream))["last_seq"] - count + 1
        found = await collect(self._js, self.stream, start=start)
        return list(filter(None, (RefusalRecord.decode_or_none(stored.data) for stored in found[-count:])))
