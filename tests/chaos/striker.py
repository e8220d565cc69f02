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
    """`members` has the list of each part's members. `server` is the bridge's own, if it has one."""

    def __init__(self, members, greedy, deleter, journal, server=None):
        self.struck = Counter()  # by part and kind
        self.hits = Counter()  # what the faults found to strike, where that is up to chance
        self.failed_starts = []  # each one's part, and the last line of its log
        self._members = members
        self._greedy = greedy
        self._deleter = deleter
        self._journal = journal
        self._server = server

    async def strike(self, fault):
        """Return when the fault is over."""
        if fault.forgets and self._server:  # which goes down with the bridge
            await self._delete_checkpoint()
        if fault.is_joint:
            await self._kill_server()
        named = {"address": plan.BOTS[fault.members[0]]} if fault.part == "bot" else {}
        self._journal.write("fault", part=fault.part, members=fault.members, kind=fault.kind, **named)
        extent = "majority " * (len(fault.members) > 1) + "joint " * fault.is_joint
        self.struck[fault.part, extent + fault.kind] += 1
        if fault.part in self._members:
            members = [self._members[fault.part][index] for index in fault.members]
            facts = await getattr(self, f"_{fault.kind}")(fault, members)
        else:
            strikes = {
                "greedy": self._be_greedy,
                "store": self._delete_deadlines,
                "server": self._strike_server,
            }
            facts = await strikes[fault.part](fault)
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

    async def _delete_deadlines(self, _fault):
        self._count("deadlines deleted", await self._deleter.deadlines())

    async def _delete_checkpoint(self):
        self._count("checkpoints deleted", await self._deleter.checkpoint())

    def _count(self, what, keys):
        self.hits[what] += keys or 0
        if keys is None:
            self.hits["deletions that failed"] += 1

    async def _strike_server(self, fault):
        await (self._kill_server() if fault.kind == "kill" else self._server.pause(fault.seconds))

    async def _kill_server(self):
        at_batch = await self._server.kill()
        self.hits["kills of the server as a batch was sent"] += at_batch

    async def _kill(self, fault, members):
        for member in members:
            member.process.kill()
        await asyncio.sleep(fault.seconds)
        if fault.forgets and not self._server:  # any sooner, and the other bridge might make a new one
            await self._delete_checkpoint()
        await asyncio.gather(*(asyncio.to_thread(self._restart, fault.part, m.process) for m in members))

    def _restart(self, part, process):
        # As a supervisor would. A bridge exits if JetStream is away for its whole start, and a 2.10 node
        # sometimes never reports healthy.
        for _ in range(_RESTARTS):
            try:
                return process.start()
            except (AssertionError, RuntimeError) as error:  # its message ends with the log
                self.failed_starts.append((part, str(error).strip().splitlines()[-1]))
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
