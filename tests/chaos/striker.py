"""Does to the run's processes and links what a planned fault says, and undoes it."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from . import plan

_RESTARTS = 3
_BURST_SECONDS = 300
_FLAP_SECONDS = (0.05, 0.5)


class Member(NamedTuple):
    """A NATS node, a bridge or a bot."""

    process: object
    links: list  # a node's routes, a bridge's links to the nodes, or a bot's link to the bridges


class Striker:
    """`members` has the list of each part's members."""

    def __init__(self, members, greedy, journal):
        self.struck = Counter()  # by part and kind
        self._members = members
        self._greedy = greedy
        self._journal = journal

    async def strike(self, fault):
        """Return when the fault is over."""
        named = {"address": plan.BOTS[fault.members[0]]} if fault.part == "bot" else {}
        self._journal.write("fault", part=fault.part, members=fault.members, kind=fault.kind, **named)
        self.struck[fault.part, f"majority {fault.kind}" if len(fault.members) > 1 else fault.kind] += 1
        if fault.part == "greedy":
            facts = await self._be_greedy(fault)
        else:
            members = [self._members[fault.part][index] for index in fault.members]
            facts = await getattr(self, f"_{fault.kind}")(fault, members)
        self._journal.write("healed", part=fault.part, **facts or {})

    def stalls(self):
        """Return how often each part's partitions have held up traffic."""
        return {
            part: sum(link.stalls() for link in _links(members)) for part, members in self._members.items()
        }

    async def _be_greedy(self, fault):
        # What is still open at the time limit is the checker's to report.
        with suppress(TimeoutError):
            await asyncio.wait_for(getattr(self._greedy, fault.kind)(fault.seconds), _BURST_SECONDS)

    async def _kill(self, fault, members):
        for member in members:
            member.process.kill()
        await asyncio.sleep(fault.seconds)
        await asyncio.gather(*(asyncio.to_thread(self._restart, fault.part, m.process) for m in members))

    def _restart(self, part, process):
        # As a supervisor would. A bridge exits if JetStream is away for its whole start, and a 2.10 node
        # sometimes never reports healthy.
        for _ in range(_RESTARTS):
            with suppress(AssertionError, RuntimeError):
                return process.start()
            self.struck[part, "failed start"] += 1
        return process.start()

    async def _pause(self, fault, members):
        (member,) = members
        member.process.pause()
        await asyncio.sleep(fault.seconds)
        member.process.resume()

    async def _freeze(self, fault, members):
        for link in _links(members):
            link.freeze()
        await asyncio.sleep(fault.seconds)
        for link in _links(members):
            if fault.kind == "cut":
                link.hang_up()
            link.thaw()

    _cut = _freeze

    async def _flap(self, fault, members):
        (link,), dice, hang_ups = _links(members), random.Random(fault.at), 0
        with suppress(TimeoutError):
            async with asyncio.timeout(fault.seconds):
                while True:
                    hang_ups += link.hang_up()
                    await asyncio.sleep(dice.uniform(*_FLAP_SECONDS))
        return {"hang_ups": hang_ups}


def _links(members):
    return {link for member in members for link in member.links}
