"""Asks that wait for each other. An agent with an open child is taken to be waiting for it."""

from itertools import groupby

from ...bus.records import Entry
from .ledger import Ledger, OpenAsk
from .routing import Routing


def blocked_by_ancestors(entry: Entry, ledger: Ledger, routing: Routing) -> str | None:
    """Return why this new ask could never be delivered while its own chain waits for it, if so."""
    ancestors = list(ledger.ancestors(entry))
    holding = [ask for ask in ancestors if ask.entry.to == entry.to and not ask.entry.question]
    if not holding:
        return None
    cycle = " → ".join([*(ask.entry.to for ask in ancestors[ancestors.index(holding[-1]) :: -1]), entry.to])
    lane = entry.conversation_id, entry.sender
    if any((ask.entry.conversation_id, ask.entry.sender) == lane for ask in holding):
        return f"{entry.to} is held in this conversation by an ask that waits for yours: {cycle}."
    candidates = routing.candidates(entry)
    if candidates and all(
        session.capacity is not None
        and sum(ask.place == session.address for ask in holding) >= session.capacity
        for session in candidates
    ):
        return f"Every slot of {entry.to} is held by an ask that waits for yours: {cycle}."
    return None


class WaitGraph:
    """Finds the asks to end so that crossed chains can go on. Every bridge finds the same ones."""

    def __init__(self, ledger: Ledger, routing: Routing) -> None:
        self._ledger = ledger
        self._routing = routing
        self._stuck: set[OpenAsk] = set()
        for children in ledger.children.groups.values():
            for ask in children.values():
                if ask.stored and not ask.claim and not ask.entry.question:
                    self._stuck.update([ask, *ledger.ancestors(ask.entry)])

    def victims(self) -> dict[OpenAsk, str]:
        """Return the youngest undelivered ask of each cycle, with the reason."""
        found = {}
        self._narrow()
        undelivered = [ask for ask in self._stuck if not ask.claim and not ask.entry.question]
        for ask in sorted(undelivered, key=lambda ask: (ask.entry.order, ask.id), reverse=True):
            if ask in self._stuck and (cycle := self._cycle(ask)):
                path = " → ".join(
                    [ask.entry.sender, *(to for to, _ in groupby(step.entry.to for step in cycle))]
                )
                found[ask] = f"These agents wait for each other and none has a free slot: {path}."
                self._stuck.remove(ask)
                self._narrow()
        return found

    def _narrow(self) -> None:
        while free := [ask for ask in self._stuck if not self._waits_for(ask)]:
            self._stuck.difference_update(free)

    def _waits_for(self, ask: OpenAsk) -> list[OpenAsk]:
        """Return the stuck asks that hold this one up; none if it has some way forward."""
        if ask.entry.question:
            return []  # it times out by itself
        if ask.claim:
            return [child for child in self._ledger.children[ask.id].values() if child in self._stuck]
        blockers: list[OpenAsk] = []
        for session in self._routing.candidates(ask.entry):
            if (ahead := self._routing.ahead_in_lane(session, ask)) and ahead in self._stuck:
                blockers.append(ahead)
                continue
            if session.capacity is None:
                return []
            stuck = [held for held in self._routing.held_by(session.address) if held in self._stuck]
            if len(stuck) < session.capacity:
                return []
            blockers += stuck
        return blockers

    def _cycle(self, start: OpenAsk) -> list[OpenAsk] | None:
        """Return a shortest way from `start` back to itself. An ask merely queued behind a cycle has none."""
        paths, seen = [[start]], {start}
        for path in paths:
            for blocker in self._waits_for(path[-1]):
                if blocker is start:
                    return path
                if blocker not in seen:
                    seen.add(blocker)
                    paths.append([*path, blocker])
        return None
