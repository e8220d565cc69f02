"""Which instance gets an undelivered ask."""

import itertools
from collections import defaultdict
from collections.abc import Collection

from ...bus.presence import Presence
from ...bus.records import Entry, Session
from ...protocol.addresses import Address
from .ledger import Ledger, OpenAsk

# For this long an ask is left to the instance that it was offered to. Then any may take it.
OFFER_MS = 1000


class Routing:
    def __init__(self, ledger: Ledger, presence: Presence) -> None:
        self._ledger = ledger
        self._presence = presence
        self._turns: defaultdict[str, int] = defaultdict(int)

    def least_busy(self, agent: str) -> str | None:
        """Return the instance with the fewest asks among those with a free slot. Equals take turns."""
        sessions = list(self._presence.instances(agent).values())
        start = self._turns[agent] = (self._turns[agent] + 1) % max(len(sessions), 1)
        best, fewest = None, 0
        for session in itertools.chain(sessions[start:], sessions[:start]):
            load = self._ledger.placed.count(session.address)
            if (session.capacity is None or load < session.capacity) and (best is None or load < fewest):
                best, fewest = session.instance, load
                if not load:
                    break
        return best

    def candidates(self, entry: Entry) -> Collection[Session]:
        """Return the online instances that may ever take this ask."""
        online = self._presence.instances(entry.to)
        home = entry.instance if entry.bond else None
        if entry.bond != "named" and home not in online:
            first = self._first_in_lane(entry)
            home = first.claim.instance if first and first.claim else None
        if home is not None and home in online:
            return [online[home]]
        return [] if entry.bond == "named" else online.values()

    def may_take(self, session: Session, ask: OpenAsk, wall: int) -> bool:
        entry = ask.entry
        candidates = self.candidates(entry)
        if len(candidates) > 1:
            first = self._first_in_lane(entry)
            if (
                first
                and first is not ask
                and first.stored
                and not first.claim
                and first.entry.bond != "named"
            ):
                return False  # where that one goes, this one follows
            offered = entry.instance in self._presence.instances(entry.to)
            if offered and entry.instance != session.instance and wall - entry.started_at < OFFER_MS:
                return False
        elif not any(candidate is session for candidate in candidates):
            return False
        return self.ahead_in_lane(session, ask) is None

    def ahead_in_lane(self, session: Session, ask: OpenAsk) -> OpenAsk | None:
        """Return an ask that a serial instance must finish first: same conversation, same asker."""
        if session.serial:
            entry = ask.entry
            for other in self._ledger.lanes[entry.conversation_id, entry.to].values():
                if other is ask or not other.stored or other.entry.sender != entry.sender:
                    continue
                settled = other.claim is not None or other.entry.bond == "named"
                if settled and other.place != session.address:
                    continue
                if other.claim or other.entry.order < entry.order:
                    return other
        return None

    def held_by(self, address: Address) -> list[OpenAsk]:
        return [ask for ask in self._ledger.placed[address].values() if ask.claim]

    def _first_in_lane(self, entry: Entry) -> OpenAsk | None:
        return next(iter(self._ledger.lanes[entry.conversation_id, entry.to].values()), None)
