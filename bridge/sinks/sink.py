"""What a sink is."""

from collections.abc import Sequence
from typing import Protocol

from ..bus.records import AskRecord, EndRecord

Record = AskRecord | EndRecord


class Outage(Exception):
    """The sink takes nothing just now. The text is for the operator, and holds no secret."""


class Unwritable(Exception):
    """The sink will never take these records together. Fewer of them may do."""


class Sink(Protocol):
    name: str  # of its consumer
    title: str
    only_ends: bool

    async def check(self) -> None:
        """Raise Outage unless a write could work. It changes nothing."""

    async def open(self) -> None:
        """Get ready to write, unless that is done. Raises Outage."""

    async def write(self, records: Sequence[Record]) -> None:
        """Write all or none. Records come in any order, and may come again. Raises Outage or Unwritable."""

    async def close(self) -> None: ...
