"""An ask as the relay's parts pass it around, and the changes that they are told of."""

from dataclasses import dataclass
from typing import NamedTuple

from ...bus.records import AskRecord, Entry
from ...protocol.addresses import Address
from .state import AskState


@dataclass(kw_only=True, eq=False, slots=True, weakref_slot=True)
class Ask:
    """One ask that this bridge knows of. Anyone may read `state`, and only `OpenAsks` replaces it."""

    id: str
    entry: Entry
    opened_at: float  # when this bridge learned of it, in witnessed seconds
    state: AskState

    @property
    def assignee(self) -> Address:
        """The instance that has the ask or is meant to get it; the bare agent if there is none yet."""
        claim = self.state.claim
        return Address(self.entry.to, claim.instance if claim else self.entry.instance)


class Opened(NamedTuple):
    """This bridge has learned of an ask, in whatever phase it has reached."""

    ask: Ask


class Accepted(NamedTuple):
    """The ask is now known to be in history. `record` is given if this bridge put it there."""

    ask: Ask
    record: AskRecord | None


class ClaimsChanged(NamedTuple):
    """One of the ask's claims was won or released."""

    ask: Ask


class Delivered(NamedTuple):
    """The ask was handed to a session on this bridge."""

    ask: Ask


class Noted(NamedTuple):
    """The ask has a new note from its target."""

    ask: Ask


class Closed(NamedTuple):
    """The ask is no longer open. It has an outcome, unless it was discarded for not being the stored ask."""

    ask: Ask


AskChange = Opened | Accepted | ClaimsChanged | Delivered | Noted | Closed
