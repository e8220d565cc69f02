"""Accepting an ask: its entry, then its record. Each is a first write, so any step may be repeated."""

import logging

from ...bus.bus import Bus
from ...bus.errors import Unavailable
from ...bus.records import AskRecord, EndRecord, Entry, RefusalRecord
from ...config import Config
from ...protocol import ids
from ...protocol.addresses import Address, fold
from ...protocol.arguments import AskAgent
from ..agents.events import Events
from ..agents.sessions import Seats
from ..callers import Caller
from ..files.access import Files
from .admission import Admission
from .dispatch import ask_frame
from .guards import Guards, check_size
from .ledger import Ledger, OpenAsk
from .outcomes import Refused
from .tracker import Tracker, summary

logger = logging.getLogger("bridge")

# Two equal asks closer together than this are meant; later, the second is likely a client's silent retry.
_JOIN_AFTER_MS = 5000


def _fingerprint(asker: str, args: AskAgent) -> str:
    name, instance = Address.parse(args.to)
    options = args.conversation_id, bool(args.queue), args.parent_id, args.files
    return ids.digest(asker, fold(name), instance, args.message, *options)


def _check_same(entry: Entry, fingerprint: str) -> None:
    if entry.fingerprint != fingerprint:
        detail = "You have used this idempotency_key for an ask with other arguments. Use a new key."
        raise Refused("idempotency_conflict", detail)


class Intake:
    def __init__(
        self,
        config: Config,
        bus: Bus,
        ledger: Ledger,
        tracker: Tracker,
        admission: Admission,
        guards: Guards,
        seats: Seats,
        events: Events,
        files: Files,
    ) -> None:
        self._config = config
        self._bus = bus
        self._ledger = ledger
        self._tracker = tracker
        self._admission = admission
        self._guards = guards
        self._seats = seats
        self._events = events
        self._files = files

    async def accept(self, caller: Caller, args: AskAgent) -> OpenAsk | EndRecord:
        """Return the ask, which for a retry may have ended. Raises Refused."""
        try:
            return await self._accept(caller, args)
        except Unavailable as error:
            retry = "the same idempotency_key" if args.idempotency_key else "care, after a look at list_asks"
            refusal = Refused("unavailable", f"{error}. The ask may or may not exist: retry with {retry}.")
        except Refused as error:
            refusal = error
        self._record(caller, args, refusal)
        raise refusal

    def _record(self, caller: Caller, args: AskAgent, refusal: Refused) -> None:
        agent, at = self._admission.directory.find(Address.parse(args.to).agent), self._bus.clock.wall()
        to = agent.name if agent else args.to[:100]
        record = RefusalRecord(at=at, sender=caller.name, to=to, status=refusal.status, detail=str(refusal))
        self._bus.refusals.add(record)
        self._events.announce(
            "ask.refused", {"from": caller.name, "to": to, "status": refusal.status, "at": at}
        )
        logger.info("Ask %r -> %r refused: %s", caller.name, to, refusal.status)

    async def _accept(self, caller: Caller, args: AskAgent) -> OpenAsk | EndRecord:
        check_size("message", args.message, self._config.limits)
        key, fingerprint = args.idempotency_key, _fingerprint(caller.name, args)
        request_id = ids.request_id(caller.name, key)
        if key is None and caller.joins and (twin := self._twin(fingerprint)):
            return twin
        # A plain ask finds out that it is a retry by losing its first write, which spares the rest a read.
        indexed = args.conversation_id or args.parent_id or args.files
        if key and indexed and (earlier := await self._earlier(request_id, fingerprint)):
            return earlier
        ask = self._ledger.asks.get(request_id)
        if ask is None:
            try:
                if lack := self._bus.lack_of_room():
                    raise Refused("unavailable", f"{lack}, so this ask was not made. Try again later.")
                entry = await self._admission.admit(caller, args, request_id, fingerprint)
                self._guards.count(caller.name)
            except Refused:
                if key and (earlier := await self._earlier(request_id, fingerprint)):
                    return earlier
                raise
            ask = self._tracker.track(entry)
        _check_same(ask.entry, fingerprint)
        return ask if ask.stored else await self._store(ask, args)

    def _twin(self, fingerprint: str) -> OpenAsk | None:
        twin = next(iter(self._ledger.twins[fingerprint].values()), None)
        old = twin and twin.stored and self._bus.clock.wall() - twin.entry.started_at > _JOIN_AFTER_MS
        return twin if old else None

    async def _earlier(self, request_id: str, fingerprint: str) -> OpenAsk | EndRecord | None:
        if record := await self._bus.history.read_ask(request_id):
            _check_same(record, fingerprint)
            return await self._tracker.find(request_id)
        return None

    async def _store(self, ask: OpenAsk, args: AskAgent) -> OpenAsk | EndRecord:
        deadlines, fingerprint = self._bus.deadlines, ask.entry.fingerprint
        files = None
        try:
            if args.files:
                files = await self._files.attach(ask.entry.sender, args.files, ask.entry.to, ask.id)
            entry = await deadlines.create(ask.entry)
            if entry is None and not await self._bus.history.locate(ask.id):
                entry = await deadlines.recreate(ask.entry)  # the key's last ask has left history
        except (Unavailable, Refused):
            self._withdraw(ask)  # if the entry lands after all, the bucket's feed brings it back
            raise
        if entry is None:
            self._withdraw(ask)
            if earlier := await self._earlier(ask.id, fingerprint):
                return earlier
            raise Unavailable("The last ask with this key was just leaving history")
        if entry.order != ask.entry.order:
            self._withdraw(ask)
        ask = ask if ask.outcome else self._tracker.track(entry)
        _check_same(entry, fingerprint)
        if args.conversation_id:
            await self._bus.index.add_turn(entry)
        ours = AskRecord.model_validate(entry.__dict__ | {"message": args.message, "files": files})
        record = await self._bus.history.begin(ours)
        if record is ours:
            self._announce(ask, record)
        elif record.order != entry.order and await self._tracker.check_ended(ask):
            # The key's ask ended so long ago that its entry was purged, and ours was made in vain.
            _check_same(record, fingerprint)
            return await self._bus.history.read_end(ask.id) or ask
        self._tracker.stored(ask)
        return ask

    def _withdraw(self, ask: OpenAsk) -> None:
        if not ask.stored:
            self._ledger.remove(ask)

    def _announce(self, ask: OpenAsk, record: AskRecord) -> None:
        logger.info("Ask %s %r -> %r accepted", record.request_id, record.sender, record.to)
        if record.instance in self._bus.presence.instances(record.to) and not ask.outcome:
            self._seats.send(Address(record.to, record.instance), ask_frame(record, 1))
        parent = {"parent_id": record.parent_id} if record.parent_id else {}
        self._events.announce("ask.started", summary(record) | parent)
