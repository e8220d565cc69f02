"""The open asks as this bridge knows them. No I/O: it is rebuilt from the deadlines bucket at any start."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ...bus.records import Claim, Entry
from ...protocol.addresses import Address
from .outcomes import Fields


@dataclass(kw_only=True, eq=False, slots=True)
class OpenAsk:
    """Times here are the clock's witnessed seconds."""

    entry: Entry
    seen_at: float
    heard_at: float
    stored: bool = False  # its record is known to be in history, so it was accepted
    inherited: bool = False  # it was found in the bucket, and history has yet to say if it was accepted
    claim: Claim | None = None  # the latest
    note: str | None = None
    outcome: Fields | None = None  # set as it leaves the ledger
    waiters: list[Callable[[], None]] = field(default_factory=list)

    offer: tuple[Fields, bytes] | None = None  # its frame, while that can spare a read
    claiming: bool = False
    named_by: frozenset[Address] = frozenset()  # instances here whose hello said that they work on it
    renewed_at: float = 0

    away_since: float | None = None
    silent_returns: int = 0  # how often its instance has reconnected since it last gave a sign of life
    review_at: float = 0
    verify_at: float = 0
    under_review: bool = False

    @property
    def id(self) -> str:
        return self.entry.request_id

    @property
    def place(self) -> Address:
        """The instance that has it or is meant to; the bare agent if there is none yet."""
        return Address(self.entry.to, self.claim.instance if self.claim else self.entry.instance)

    def heard(self, now: float) -> None:
        """Note a delivery or a heartbeat."""
        self.heard_at, self.silent_returns = now, 0

    def wake(self) -> None:
        for waiter in self.waiters:
            waiter()

    def doubt(self) -> None:
        """Have the watcher compare this ask with history at its next tick."""
        self.review_at = self.verify_at = 0


K = TypeVar("K", bound=Hashable)

_NONE: Mapping[str, OpenAsk] = {}


class Shelf(Generic[K]):
    """Asks grouped by a key, each group in the order that they were made."""

    def __init__(self) -> None:
        self.groups: dict[K, dict[str, OpenAsk]] = {}
        self._unsorted: set[K] = set()

    def __getitem__(self, key: K) -> Mapping[str, OpenAsk]:
        if key in self._unsorted:
            self._unsorted.remove(key)
            self.groups[key] = dict(sorted(self.groups[key].items(), key=lambda item: item[1].entry.order))
        return self.groups.get(key, _NONE)

    def count(self, key: K) -> int:
        return len(self.groups.get(key, _NONE))

    def add(self, key: K, ask: OpenAsk) -> None:
        group = self.groups.setdefault(key, {})
        if group and next(reversed(group.values())).entry.order > ask.entry.order:
            self._unsorted.add(key)
        group[ask.entry.request_id] = ask

    def remove(self, key: K, ask: OpenAsk) -> None:
        group = self.groups.get(key)
        if group and group.pop(ask.entry.request_id, None) and not group:
            del self.groups[key]
            self._unsorted.discard(key)


class Ledger:
    def __init__(self) -> None:
        self.asks: dict[str, OpenAsk] = {}
        self.sent = Shelf[str]()  # by asker
        self.twins = Shelf[str]()  # by fingerprint
        self.children = Shelf[str | None]()  # by parent id
        # Questions wake nobody and take no slot, so they are in none of these three.
        self.undelivered = Shelf[str]()  # by target
        self.placed = Shelf[Address]()
        self.lanes = Shelf[tuple[str, str]]()  # by conversation and target

    def add(self, entry: Entry, now: float) -> OpenAsk:
        if known := self.asks.get(entry.request_id):
            return known
        ask = OpenAsk(entry=entry, seen_at=now, heard_at=now, renewed_at=now, note=entry.note)
        self.asks[entry.request_id] = ask
        self.sent.add(entry.sender, ask)
        self.twins.add(entry.fingerprint, ask)
        if entry.parent_id:
            self.children.add(entry.parent_id, ask)
        if not entry.question:
            self.undelivered.add(entry.to, ask)
            self.placed.add(ask.place, ask)
            self.lanes.add((entry.conversation_id, entry.to), ask)
        return ask

    def claim(self, ask: OpenAsk, claim: Claim, now: float) -> bool:
        """Note a claim, and say whether it was news."""
        if self.asks.get(ask.id) is not ask or (ask.claim and ask.claim.attempt >= claim.attempt):
            return False
        before = ask.place
        ask.claim, ask.review_at = claim, 0
        ask.heard(now)
        ask.stored |= claim.session_id is not None  # a bar is also put on an ask that has no record
        self.undelivered.remove(ask.entry.to, ask)
        if ask.place != before:
            self.placed.remove(before, ask)
            self.placed.add(ask.place, ask)
        return True

    def remove(self, ask: OpenAsk) -> None:
        entry = ask.entry
        if self.asks.get(entry.request_id) is ask:
            del self.asks[entry.request_id]
            self.sent.remove(entry.sender, ask)
            self.twins.remove(entry.fingerprint, ask)
            self.children.remove(entry.parent_id, ask)
            self.undelivered.remove(entry.to, ask)
            self.placed.remove(ask.place, ask)
            self.lanes.remove((entry.conversation_id, entry.to), ask)

    def ancestors(self, entry: Entry) -> Iterator[OpenAsk]:
        """Yield the parent, its parent and so on, for as long as they are open."""
        # Counted, since a key that is used again after its ask left history could make the links a ring.
        for _ in range(entry.depth or 0):
            if not (parent := self.asks.get(entry.parent_id or "")):
                return
            yield parent
            entry = parent.entry
