"""Who is online: one key per session, never reused, under one lease per bridge.

So a late close cannot mark a live bot offline, a killed bridge's bots fade out, and idle bots cost no writes.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ..protocol.addresses import Address
from ..protocol.ids import random_id
from .clock import Clock
from .errors import Unavailable
from .nats.bucket import Bucket
from .nats.jetstream import JetStream, Stored
from .records import Record, Session

LEASE_SECONDS = 10
_RENEW_SECONDS = 2
_FORGET_SECONDS = 120
# The body of a session's delete marker when the bot hung up, as against its bridge or NATS going away.
_LEFT = b"left"


@dataclass(kw_only=True)
class Lease:
    heard_at: float
    alive: bool


class Presence:
    def __init__(self, js: JetStream, name: str, clock: Clock) -> None:
        self.bridge_id = random_id()
        self.bucket = Bucket(js, name)
        self.bucket.on_put = self._put
        self.bucket.on_delete = self._deleted
        # Called with the session that held an address, and the one that holds it now.
        self.on_change: Callable[[Address, Session | None, Session | None], None] = lambda *_: None
        self._clock = clock
        self._loaded = False
        self._leases = {self.bridge_id: Lease(heard_at=0, alive=True)}
        self._sessions: dict[str, Session] = {}
        self._rivals: defaultdict[Address, dict[str, Session]] = defaultdict(dict)
        self._holders: dict[Address, Session] = {}
        self._online: defaultdict[str, dict[str, Session]] = defaultdict(dict)
        self._left: dict[Address, float] = {}

    def holder(self, address: Address) -> Session | None:
        return self._holders.get(address)

    def instances(self, agent: str) -> dict[str, Session]:
        """Return the agent's instances that take asks, by id. Do not change the result."""
        return self._online.get(agent, {})

    def hung_up(self, address: Address) -> bool:
        """Say whether this instance, or any if none is named, left by itself since the last outage."""
        return self._left.get(address, -1) >= self._clock.recovered_at

    def is_alive(self, bridge_id: str) -> bool:
        return bridge_id in self._leases and self._leases[bridge_id].alive

    def speaks_for_the_dead(self) -> bool:
        """Say whether this bridge is the one to announce what a dead bridge cannot."""
        return self.bridge_id == min(filter(self.is_alive, self._leases))

    def next_order(self, address: Address) -> int:
        return max([self._clock.order(), *(s.order + 1 for s in self._rivals.get(address, {}).values())])

    async def announce(self, session: Session) -> None:
        """Store a session of this bridge. It counts here once `enter` is called."""
        await self.bucket.put(f"session.{session.session_id}", session.encode())

    def enter(self, session: Session) -> None:
        self._sessions[session.session_id] = self._rivals[session.address][session.session_id] = session
        self._elect(session.address)

    def leave(self, session: Session, *, hung_up: bool) -> None:
        self.bucket.delete(f"session.{session.session_id}", _LEFT if hung_up else b"")
        self._remove(session.session_id, hung_up)

    def resign(self) -> None:
        self.bucket.delete(f"lease.{self.bridge_id}")

    def _remove(self, session_id: str, hung_up: bool) -> None:
        if session := self._sessions.pop(session_id, None):
            address = session.address
            del self._rivals[address][session_id]
            if hung_up and self._holders.get(address) is session and session.capacity != 0:
                self._left[address] = self._left[Address(session.agent)] = self._clock.now()
            self._elect(address)

    def _elect(self, address: Address) -> None:
        live = [session for session in self._rivals[address].values() if self.is_alive(session.bridge_id)]
        before = self._holders.pop(address, None)
        after = max(live, key=lambda session: (session.order, session.session_id), default=None)
        if not self._rivals[address]:
            del self._rivals[address]
        if after:
            self._holders[address] = after
        if after and after.capacity != 0:
            self._online[address.agent][after.instance] = after
            self._left.pop(address, None)
            self._left.pop(Address(address.agent), None)
        else:
            self._online.get(address.agent, {}).pop(address.instance or "", None)
        if after is not before:
            self.on_change(address, before, after)

    def _put(self, key: str, stored: Stored) -> None:
        kind, _, name = key.partition(".")
        if kind == "lease" and name != self.bridge_id:
            # A lease that we see renewed is fresh whatever the clocks say. One found at start has an age.
            age = 0 if self._loaded else max(0, self._clock.wall() - stored.time) / 1000
            self._set_lease(name, Lease(heard_at=self._clock.now() - age, alive=age < LEASE_SECONDS))
        elif kind == "session" and name not in self._sessions:
            session = Session.decode(stored.data)
            if session.bridge_id != self.bridge_id:
                self._leases.setdefault(session.bridge_id, Lease(heard_at=self._clock.now(), alive=False))
                self.enter(session)

    def _deleted(self, key: str, body: bytes | None) -> None:
        kind, _, name = key.partition(".")
        if kind == "lease" and name != self.bridge_id and name in self._leases:
            self._set_lease(name, Lease(heard_at=self._leases[name].heard_at, alive=False))
        elif name in self._sessions and self._sessions[name].bridge_id != self.bridge_id:
            self._remove(name, body == _LEFT)

    def _set_lease(self, bridge_id: str, lease: Lease) -> None:
        was_alive = self.is_alive(bridge_id)
        self._leases[bridge_id] = lease
        if lease.alive != was_alive:
            for address in {s.address for s in self._sessions.values() if s.bridge_id == bridge_id}:
                self._elect(address)

    async def take_lease(self) -> None:
        """Write the lease, and set the clock by the time that the server stamped on it."""
        key, before = f"lease.{self.bridge_id}", time.time()
        await self.bucket.put(key, Record().encode())
        took_ms = int((time.time() - before) * 1000)
        if stored := await self.bucket.get(key):
            offset = stored.time - int(before * 1000) - took_ms // 2
            # A slow write gives only a rough time, but that is better than one which it shows to be wrong.
            if 0 <= took_ms < 500 or abs(offset - self._clock.offset_ms) > took_ms > 0:
                self._clock.offset_ms = offset if abs(offset) > 1000 else 0

    async def renew(self) -> None:
        while True:
            await self.bucket.synced.wait()
            self._loaded = True
            with suppress(Unavailable):
                await self.take_lease()
                await self._repair()
            await asyncio.sleep(_RENEW_SECONDS)

    async def _repair(self) -> None:
        """Store again our sessions that were dropped while we were thought dead, and drop our leftovers."""
        for session in [s for s in self._sessions.values() if s.bridge_id == self.bridge_id]:
            if (
                f"session.{session.session_id}" not in self.bucket.values
                and session.session_id in self._sessions
            ):
                await self.announce(session)
        ours, settled = self.bridge_id.encode(), self._clock.wall() - LEASE_SECONDS * 1000
        for key, stored in self.bucket.values.items():
            if key.partition(".")[2] not in self._sessions and ours in stored.data and stored.time < settled:
                self.bucket.delete(key)

    async def expire(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            now, recovered_at = self._clock.now(), self._clock.recovered_at
            for bridge_id, lease in list(self._leases.items()):
                silence = now - (max(lease.heard_at, recovered_at) if recovered_at else lease.heard_at)
                if bridge_id == self.bridge_id:
                    continue
                if lease.alive and silence > LEASE_SECONDS:
                    self._set_lease(bridge_id, Lease(heard_at=lease.heard_at, alive=False))
                elif silence > _FORGET_SECONDS:
                    self._forget(bridge_id)
            self._left = {address: at for address, at in self._left.items() if now - at < _FORGET_SECONDS}

    def _forget(self, bridge_id: str) -> None:
        self.bucket.delete(f"lease.{bridge_id}")
        for session in [s for s in self._sessions.values() if s.bridge_id == bridge_id]:
            self.leave(session, hung_up=False)
        del self._leases[bridge_id]

    async def compact(self) -> None:
        await self.bucket.compact(_FORGET_SECONDS, lambda key: True)
