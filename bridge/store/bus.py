"""Everything on NATS, opened and kept running together."""

import asyncio
import logging
import secrets
from contextlib import suppress

from ..config import Config
from ..nats import versions
from ..nats.errors import Rejected, StartupError, StorageFull, Unavailable
from ..nats.jetstream import JetStream, Journal
from ..nats.wire import Wire
from ..tasks import Tasks
from . import account
from .addresses import Addresses
from .agents.notes import Notes
from .agents.refused_tokens import RefusedTokens
from .agents.roster import Roster
from .agents.spent_passes import SpentPasses
from .channels import Channels
from .clock import Clock
from .deadlines import Deadlines
from .disk import Disk
from .drafts import DraftChannel
from .erasing import StoreEraser
from .files import FileStore
from .history.deletions import Deletions
from .history.index import Index
from .history.losses import LossDetector
from .history.parties import PartyIndex
from .history.quiet_agents import QuietAgents
from .history.retention import TIDY_SECONDS, TRIM_SECONDS, Retention
from .history.scanner import Scanner
from .history.sink_losses import SinkLosses
from .history.spending import Spending
from .history.stream import History
from .log import Log
from .migrations.migrator import Migrator
from .migrations.parts import Parts
from .notices.endings import Endings
from .notices.ledger import Ledger
from .presence import Presence
from .probe import WriteProbe
from .records import FORMAT, Secret
from .refusals import Refusals
from .reserve import Reserve
from .subjects import Subjects
from .upkeep import Upkeep

logger = logging.getLogger("bridge")

_START_SECONDS = 30
_REPLICAS_SECONDS = 10
_FULL = "NATS storage is full"
_GONE = "The data directory is gone"


class Bus:
    """Builds the streams, buckets and channels on one connection, and runs their background loops."""

    def __init__(self, config: Config, url: str, disk: Disk | None = None) -> None:
        """`disk` is that of the bridge's own server, if it runs one."""
        self.subjects = subjects = Subjects(config.nats.prefix)
        self.wire = Wire(url, config.nats)
        sizes = account.stream_sizes(config)
        replicas = config.nats.replicas if config.nats.url else 1
        # A write through `js` that finds the store full frees the reserve. One through this does not.
        self._js_without_reserve = plain = JetStream(self.wire, replicas, sizes=sizes)
        self.reserve = Reserve(plain, subjects, lambda: len(self.log.state.open))
        probe_subject = f"$KV.{subjects.store('presence')}.probe"
        journal = Journal(subjects.store("index"), subjects.under("index", "overwrite"))
        self.js = js = JetStream(self.wire, replicas, self.reserve.release, sizes, probe_subject, journal)
        self.clock = Clock(self.is_healthy, lambda: js.server_time(self.history.stream))
        self.history = History(js, subjects)
        self.index = Index(js, subjects)
        self.parties = PartyIndex(plain, self.history, self.index)
        self.scanner = Scanner(js, subjects, self.history, self.index, self.parties)
        self.channels = Channels(self.wire, subjects)
        self.drafts = DraftChannel(self.wire, subjects)
        self.refusals = Refusals(js, subjects)
        self.presence = Presence(js, subjects.store("presence"), self.clock)
        self.log = Log(js, self.history, self.presence.bucket)
        self.deadlines = Deadlines(js, subjects.store("deadlines"), lambda id_: id_ in self.log.state.open)
        self.upkeep = Upkeep(self.presence, self.log, self.is_healthy)
        self.files = FileStore(js, subjects)
        self.sink_losses = SinkLosses(js, subjects, self.presence.bucket, self.clock)
        self.deletions = Deletions(js, subjects, self.presence.bucket, self.clock)
        self.spending = Spending(js, subjects, self.log, self.presence.bucket, self.clock)
        self.notices = Ledger(self.presence)
        self.endings = Endings(js, subjects, self.history, self.log, self.notices)
        self.retention = Retention(
            config.history,
            js,
            self.clock,
            self.history,
            self.log,
            self.index,
            self.files,
            self.sink_losses,
            self.spending,
            QuietAgents(config.history, js, self.clock, self.history, self.presence.bucket),
        )
        self.eraser = StoreEraser(js, subjects, self.history, self.files, self.deadlines)
        self.roster = Roster(js, subjects, self.presence, self.clock)
        self.spent_passes = SpentPasses(js, subjects, self.presence, self.clock)
        self.notes = Notes(self.presence.bucket)
        self.refused_tokens = RefusedTokens(self.presence.bucket, self.clock)
        self.addresses = Addresses(self.presence.bucket)
        self._secrets = self.roster.bucket
        self._followed = self.deadlines.bucket, self.presence.bucket, self._secrets
        self.losses = LossDetector(js, subjects, self.presence.bucket, self.clock)
        self.probe = WriteProbe(js, probe_subject, [self.history.stream])
        parts = Parts(js, self.clock, self.history, self.deadlines.bucket, self.presence.bucket, disk)
        self.migrator = Migrator(parts, self._secrets)
        self._config = config
        self._disk = disk
        self._had_room_just_now = False
        self._tasks = Tasks()
        self.wire.disconnected.subscribe(lambda _: self.clock.tick())

    def is_connected(self) -> bool:
        return self.wire.up.is_set()

    def is_healthy(self) -> bool:
        """Say whether a write would succeed, and our copies of the log and the buckets are current."""
        return self.outage() is None

    def outage(self) -> str | None:
        """Return why the bus is not healthy, in words that may be shown to anyone."""
        if self.is_store_gone():
            return _GONE
        if not self.wire.up.is_set() or self.probe.failure:
            if self.is_store_full():
                return _FULL
            return "NATS is not storing writes" if self.wire.up.is_set() else "NATS is unreachable"
        if not (self.log.synced.is_set() and all(bucket.synced.is_set() for bucket in self._followed)):
            return "The bridge is catching up with NATS"
        return None

    def is_store_gone(self) -> bool:
        return self._disk is not None and self._disk.is_gone()

    def is_store_full(self) -> bool:
        """Say whether the server has no room but what is kept for open asks, if that."""
        disk_is_full = self._disk is not None and self._disk.is_full()
        return self.reserve.spent or disk_is_full or isinstance(self.probe.failure, StorageFull)

    def lack_of_room(self) -> str | None:
        """Return why no new ask can be stored just now, if that is so."""
        if not self._had_room_just_now:
            if self.is_store_gone():
                return _GONE
            if self.is_store_full():
                return _FULL
            # A look at the disk takes two system calls, so asks in one iteration of the loop share it.
            self._had_room_just_now = True
            asyncio.get_running_loop().call_soon(setattr, self, "_had_room_just_now", False)
        return "Open asks alone fill history.max_bytes" if self.retention.is_full else None

    async def open(self, *, migrate: bool = True) -> None:
        """Connect, create what is missing, and bring the store to today's format. Raises StartupError.

        Without `migrate`, a store of an earlier format is left as it is, for a command to read.
        """
        await self.wire.connect()
        self._tasks.keep(self.wire.run)
        for loop in (self.probe.run, self.probe.fail_over):  # the first server may be one that is cut off
            self._tasks.keep(loop)
        try:
            if await self.migrator.stored_format() not in (None, FORMAT) and not migrate:
                return
            await self._ensure()
            await self.clock.set()
            await self.migrator.run()
            with suppress(StorageFull):  # a full store is read from, and recovers
                await self.losses.open()
                await self.reserve.open()
        except Unavailable as error:
            raise account.not_usable(error, self._config) from None

    async def _ensure(self) -> None:
        for store in (self.history, self.index, self.refusals, self.files, self.reserve, *self._followed):
            await store.ensure()
        # Batches pay only on a server that syncs, and only of its own server does the bridge know that.
        if self._disk and self.wire.version >= versions.SYNCS_BATCHES_ONCE:
            try:
                await self.js.commit_in_groups(self.history.stream, self.is_store_full)
            except (Rejected, StorageFull) as error:  # a full store must still open
                logger.warning("Each write to %s will be synced alone: %s", self.history.stream, error)

    async def follow(self) -> None:
        """Load the open asks and the buckets, and keep them current. Subscribe to their changes first."""
        with suppress(StorageFull):
            await self.presence.take_lease()
        await self.channels.listen()
        await self.drafts.listen()
        await self.roster.listen()
        await self.spent_passes.confirmations.listen()
        for loop in (self.roster.bucket.follow, self.roster.follow_losses):
            self._tasks.keep(loop)
        deadlines, presence = self.deadlines, self.presence
        for loop in (deadlines.bucket.follow, self.clock.run, self._recreate_streams):
            self._tasks.keep(loop)
        for loop in (presence.bucket.follow, presence.renew, presence.expire, self.log.time_out_waits):
            self._tasks.keep(loop)
        for bucket in self._followed:
            await self._loaded(bucket.synced)
        self._tasks.keep(self.log.follow)  # last, as whoever hears of an ask looks at the buckets
        await self._loaded(self.log.synced)
        self.clock.tick()
        for loop in (self.reserve.keep, self.losses.run, self.retention.watch_open_size, self.spending.run):
            self._tasks.keep(loop)
        for seconds, chore in (
            (TRIM_SECONDS, self.retention.trim),
            (TIDY_SECONDS, self.retention.tidy),
            (1, self.log.save_checkpoint),
            (1, self._index_parties),
            (2, deadlines.sweep),
            (20, presence.compact),
        ):
            self._tasks.keep(self.upkeep.every(seconds, chore))
        self._tasks.keep(self._add_replicas)
        self._tasks.keep(self.clock.follow)

    async def _index_parties(self) -> None:
        await self.parties.add_blocks(
            lambda: self.presence.is_caretaker() and self.is_healthy() and not self.is_store_full()
        )

    async def _loaded(self, synced: asyncio.Event) -> None:
        """With no checkpoint the log can take long, so wait for as long as it gets on."""
        while not synced.is_set():
            before = self.log.records_read
            with suppress(TimeoutError):
                await asyncio.wait_for(synced.wait(), _START_SECONDS)
            if not synced.is_set() and self.log.records_read == before:
                raise StartupError(f"JetStream did not deliver the open asks within {_START_SECONDS} s.")

    async def _recreate_streams(self) -> None:
        """Create the streams again if NATS came back without them."""
        while True:
            await asyncio.sleep(2)
            if self.wire.up.is_set() and not self.is_healthy():
                with suppress(Unavailable):
                    await self._ensure()

    async def _add_replicas(self) -> None:
        """Give the streams their third copy once the cluster has a server for it."""
        while True:
            await asyncio.sleep(_REPLICAS_SECONDS)
            for js in (self.js, self._js_without_reserve):
                with suppress(Unavailable):
                    await js.add_replicas()

    async def read_secret(self, name: str) -> str | None:
        stored = await self._secrets.get(name)
        return Secret.decode(stored.data).value if stored else None

    async def shared_secret(self, name: str) -> str:
        """Return a random value that every bridge on this NATS agrees on."""
        secret = Secret(value=secrets.token_urlsafe(32))
        stored = await self._secrets.get(name) or await self._secrets.create(name, secret.encode())
        return Secret.decode(stored.data).value if stored else secret.value

    async def close(self) -> None:
        if self.is_healthy():
            with suppress(Unavailable, TimeoutError):
                await asyncio.wait_for(self.log.save_checkpoint(), 1)
        await self._tasks.close()
        self.presence.release_lease()
        await self.wire.close()
