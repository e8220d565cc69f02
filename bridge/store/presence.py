"""Who is online.

Each session has a key of its own, which is never reused, so the late close of an old socket cannot mark a
live bot offline. Each bridge renews one lease, and its sessions count only while that lease is alive. So
the bots of a killed bridge go offline, and an idle bot costs no writes.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from ..emitter import Emitter
from ..nats.bucket import Bucket
from ..nats.errors import Unavailable
from ..nats.jetstream import JetStream, Stored
from ..protocol.addresses import Address
from ..protocol.ids import random_id
from .clock import Clock
from .records import FORMAT, Format, SessionRecord

LEASE_SECONDS = 10
RENEW_SECONDS = 2
_FORGET_SECONDS = 120
# The body of a session's delete marker when the bot closed it. Otherwise the body is empty.
_HUNG_UP = b"left"


@dataclass(kw_only=True)
class Lease:
    """What this bridge has heard of one bridge's lease."""

    heard_at: float
    alive: bool


class PresenceChange(NamedTuple):
    """An address has another current session, or that session has begun to drain, fallen silent or woken."""

    address: Address
    before: SessionRecord | None
    after: SessionRecord | None
    was_online: bool  # the address was among its agent's `instances`
    is_online: bool


class Presence:
    """The sessions of all bridges. An address's current session is its newest on a live bridge."""

    def __init__(self, js: JetStream, name: str, clock: Clock) -> None:
        self.bridge_id = random_id()
        self.bucket = Bucket(js, name, on_put=self._put, on_delete=self._deleted)
        self.changes = Emitter[PresenceChange]()
        self.other_puts = Emitter[tuple[str, Stored]]()  # of the keys that are no lease or session
        self._clock = clock
        self._loaded = False
        self._has_lease = False
        self._leases = {self.bridge_id: Lease(heard_at=0, alive=True)}
        self._sessions: dict[str, SessionRecord] = {}
        self._by_address: defaultdict[Address, dict[str, SessionRecord]] = defaultdict(dict)
        self._current: dict[Address, SessionRecord] = {}
        self._online: defaultdict[str, dict[str, SessionRecord]] = defaultdict(dict)
        self._hung_up_at: dict[Address, float] = {}
        self._unresponsive: set[str] = set()  # session ids
        self._draining: set[str] = set()  # session ids
        self._takers: defaultdict[str, dict[str, SessionRecord]] = defaultdict(dict)
        self._hosts: defaultdict[str, dict[str, SessionRecord]] = defaultdict(dict)

    def current(self, address: Address) -> SessionRecord | None:
        return self._current.get(address)

    def instances(self, agent: str) -> dict[str, SessionRecord]:
        """Return the agent's instances that are online, by id. Do not change the result."""
        return self._online.get(agent, {})

    def takers(self, agent: str) -> dict[str, SessionRecord]:
        """Return those of `instances` that take new asks. Do not change the result."""
        return self._takers.get(agent, {})

    def hosts(self, agent: str) -> Collection[SessionRecord]:
        """Return the sessions of the agent's open coding agents. They make it online, but get no ask."""
        return self._hosts.get(agent, {}).values()

    def is_draining(self, address: Address) -> bool:
        session = self._current.get(address)
        return session is not None and session.session_id in self._draining

    def is_unresponsive(self, address: Address) -> bool:
        """Say whether the instance has a session, but is left out of `instances` for its silence."""
        session = self._current.get(address)
        return session is not None and session.session_id in self._unresponsive

    def hung_up(self, address: Address) -> bool:
        """Say whether this instance, or any if none is named, left by itself since the last outage."""
        return self._hung_up_at.get(address, -1) >= self._clock.recovered_at

    def is_alive(self, bridge_id: str) -> bool:
        return bridge_id in self._leases and self._leases[bridge_id].alive

    def other_bridges(self) -> list[str]:
        return [one for one, lease in self._leases.items() if lease.alive and one != self.bridge_id]

    def stranded(self) -> list[tuple[str, int]]:
        """Return the offline agents that a dead bridge had online, each with the time of its last lease."""
        dead = (one for one, lease in self._leases.items() if not lease.alive)
        heard = {one: stored.time for one in dead if (stored := self.bucket.values.get(f"lease.{one}"))}
        return [
            (session.agent, heard[session.bridge_id])
            for session in (self._sessions.values() if heard else ())
            if session.bridge_id in heard and not session.only_asks and not self.instances(session.agent)
        ]

    def is_caretaker(self) -> bool:
        """Say whether this is the live bridge that does upkeep. For a moment two can think so, or none."""
        return self.bridge_id == min(filter(self.is_alive, self._leases))

    def next_order(self, address: Address) -> int:
        return max([self._clock.order(), *(s.order + 1 for s in self._by_address.get(address, {}).values())])

    async def store(self, session: SessionRecord) -> None:
        """Store a session of this bridge. It counts here once `add` is called."""
        await self.bucket.put(f"session.{session.session_id}", self._encode(session))

    def set_responsive(self, session: SessionRecord, responsive: bool) -> None:
        """Count a session of this bridge as online, or cease to, while it stays connected."""
        self._set_responsive(session, responsive)
        self.bucket.put_nowait(f"session.{session.session_id}", self._encode(session))

    def set_draining(self, session: SessionRecord) -> None:
        """Leave a session of this bridge out of `takers`, for good."""
        self._draining.add(session.session_id)
        self._choose_current(session.address)
        self.bucket.put_nowait(f"session.{session.session_id}", self._encode(session))

    def _set_responsive(self, session: SessionRecord, responsive: bool) -> None:
        if responsive:
            self._unresponsive.discard(session.session_id)
        else:
            self._unresponsive.add(session.session_id)
        self._choose_current(session.address)

    def _encode(self, session: SessionRecord) -> bytes:
        if session.session_id in self._unresponsive:
            session = replace(session, unresponsive=True)
        if session.session_id in self._draining:
            session = replace(session, draining=True)
        return session.encode()

    def add(self, session: SessionRecord) -> None:
        if session.draining:
            self._draining.add(session.session_id)
        self._sessions[session.session_id] = self._by_address[session.address][session.session_id] = session
        self._choose_current(session.address)

    def remove(self, session: SessionRecord, *, hung_up: bool) -> None:
        self.bucket.delete(f"session.{session.session_id}", _HUNG_UP if hung_up else b"")
        self._drop(session.session_id, hung_up)

    def release_lease(self) -> None:
        if self._has_lease:
            self.bucket.delete(f"lease.{self.bridge_id}")

    def _drop(self, session_id: str, hung_up: bool) -> None:
        if session := self._sessions.pop(session_id, None):
            address = session.address
            del self._by_address[address][session_id]
            self._unresponsive.discard(session_id)
            self._draining.discard(session_id)
            if hung_up and self._current.get(address) is session and not session.only_asks:
                self._hung_up_at[address] = self._hung_up_at[Address(session.agent)] = self._clock.now()
            self._choose_current(address)

    def _choose_current(self, address: Address) -> None:
        live = [session for session in self._by_address[address].values() if self.is_alive(session.bridge_id)]
        before = self._current.pop(address, None)
        after = max(live, key=lambda session: (session.order, session.session_id), default=None)
        if not self._by_address[address]:
            del self._by_address[address]
        if after:
            self._current[address] = after
        was_online = address.instance in self.instances(address.agent)
        is_online = after is not None and not after.only_asks and after.session_id not in self._unresponsive
        if after and is_online:
            self._online[address.agent][after.instance] = after
            self._hung_up_at.pop(address, None)
            self._hung_up_at.pop(Address(address.agent), None)
        else:
            self._online.get(address.agent, {}).pop(address.instance or "", None)
        was_taker = address.instance in self.takers(address.agent)
        is_taker = is_online and not self.is_draining(address)
        if after and is_taker:
            self._takers[address.agent][after.instance] = after
        else:
            self._takers.get(address.agent, {}).pop(address.instance or "", None)
        if after and after.waking:
            self._hosts[address.agent][after.instance] = after
        else:
            self._hosts.get(address.agent, {}).pop(address.instance or "", None)
        if after is not before or is_online != was_online or is_taker != was_taker:
            self.changes.emit(PresenceChange(address, before, after, was_online, is_online))

    def _put(self, key: str, stored: Stored) -> None:
        kind, _, name = key.partition(".")
        if kind == "lease" and name != self.bridge_id:
            # A renewal that we witness is new, whatever the clocks say. A lease found at start may be old.
            age = 0 if self._loaded else max(0, self._clock.wall() - stored.time) / 1000
            self._set_lease(name, Lease(heard_at=self._clock.now() - age, alive=age < LEASE_SECONDS))
        elif kind == "session" and (session := SessionRecord.decode(stored.data)).bridge_id != self.bridge_id:
            self._leases.setdefault(session.bridge_id, Lease(heard_at=self._clock.now(), alive=False))
            if name not in self._sessions:
                self.add(session)
            if session.draining:
                self._draining.add(name)
            self._set_responsive(session, not session.unresponsive)
        elif kind not in ("lease", "session"):
            self.other_puts.emit((key, stored))

    def _deleted(self, key: str, body: bytes | None) -> None:
        kind, _, name = key.partition(".")
        if kind == "lease" and name != self.bridge_id and name in self._leases:
            self._set_lease(name, Lease(heard_at=self._leases[name].heard_at, alive=False))
        elif name in self._sessions and self._sessions[name].bridge_id != self.bridge_id:
            self._drop(name, body == _HUNG_UP)

    def _set_lease(self, bridge_id: str, lease: Lease) -> None:
        was_alive = self.is_alive(bridge_id)
        self._leases[bridge_id] = lease
        if lease.alive != was_alive:
            for address in {s.address for s in self._sessions.values() if s.bridge_id == bridge_id}:
                self._choose_current(address)

    async def take_lease(self) -> None:
        self._has_lease = True  # even a write that fails may have been stored
        await self.bucket.put(f"lease.{self.bridge_id}", Format(format=FORMAT).encode())

    async def renew(self) -> None:
        while True:
            await self.bucket.synced.wait()
            self._loaded = True
            with suppress(Unavailable):
                await self.take_lease()
                await self._repair()
            await asyncio.sleep(RENEW_SECONDS)

    async def _repair(self) -> None:
        """Make the bucket match our sessions. Other bridges delete them when they think us dead."""
        for session in [s for s in self._sessions.values() if s.bridge_id == self.bridge_id]:
            stored = self.bucket.values.get(f"session.{session.session_id}")
            is_current = stored is not None and stored.data == self._encode(session)
            if not is_current and session.session_id in self._sessions:
                await self.store(session)
        ours, settled = self.bridge_id.encode(), self._clock.wall() - LEASE_SECONDS * 1000
        for key, stored in self.bucket.values.items():
            kind, _, session_id = key.partition(".")
            is_ours = kind == "session" and ours in stored.data
            if is_ours and session_id not in self._sessions and stored.time < settled:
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
            self._hung_up_at = {
                address: at for address, at in self._hung_up_at.items() if now - at < _FORGET_SECONDS
            }

    def _forget(self, bridge_id: str) -> None:
        self.bucket.delete(f"lease.{bridge_id}")
        for session in [s for s in self._sessions.values() if s.bridge_id == bridge_id]:
            self.remove(session, hung_up=False)
        del self._leases[bridge_id]

    async def compact(self) -> None:
        await self.bucket.compact(_FORGET_SECONDS, lambda key: True)
