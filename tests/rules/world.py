"""Two real relays on one broker, the bots that they serve, and a note of all that those were told."""

import asyncio
import json
import logging
import re
import time
from collections import defaultdict
from functools import partial
from unittest import mock

from bridge.config import Config
from bridge.config.settings import Nats, Retention
from bridge.protocol.addresses import Address
from bridge.protocol.errors import BridgeError
from bridge.relay.callers import Caller
from bridge.relay.relay import Relay
from bridge.store.bus import Bus
from bridge.store.log import CHECKPOINT_KEY

from ..harness.bridge import NAMES, agent, token
from .broker import Broker, BrokerWire

SILENCE, GRACE, QUEUE_TTL, MAX_ASK = 4, 2, 8, 12
CONFIG = Config(
    agents=[agent(name) for name in NAMES],
    ask_timeout_ms=SILENCE * 1000,
    reconnect_grace_ms=GRACE * 1000,
    queue_ttl_ms=QUEUE_TTL * 1000,
    max_ask_ms=MAX_ASK * 1000,
)
DEADLINES = "KV_HERMES_DEADLINES"
CAPACITIES = {"bob@1": 1, "bob@2": 2, "carol@1": 1}


def identity(record):
    """A request id can be used again once its ask has left history. With the start time, it is unique."""
    return record["request_id"], record["started_at"]


class Bot:
    """One instance, across its sessions."""

    def __init__(self, world, address):
        self.address = Address.parse(address)
        self.capacity = CAPACITIES[address]
        self.relay = self.session = None
        self.hand = []
        self.absences = []  # [from, until]
        self.world = world

    async def connect(self, relay, *, original=False, reads=True):
        """Unless it `reads`, the bridge can write nothing to this session."""
        name = self.address.agent
        work = await relay.dispatcher.look_up_work(name, list(self.hand))
        connection = Connection(self, reads)
        self.session = await relay.sessions.register(
            self.address, connection, token(name), original=original, capacity=self.capacity
        )
        self.relay = relay
        relay.dispatcher.resume(self.session, work)
        relay.sessions.open(self.session)
        if self.absences:
            self.absences[-1][1] = time.time()

    def disconnect(self):
        unwritten = self.session.connection.unwritten
        self.relay.sessions.close(self.session, "the connection closed", hung_up=True, unwritten=unwritten)
        self.relay = self.session = None
        self.absences.append([time.time(), float("inf")])

    def receive(self, frame):
        request_id = frame["request_id"]
        if frame["type"] == "ask":
            ask = self.world.latest(request_id)
            if ask not in self.world.answered:
                self.hand.append(request_id)
            self.world.deliveries[ask].append(self)
            self.world.delivered_at[ask].append(time.time())
            self.world.attempts[ask].append(frame["attempt"])
            self.world.signs_of_life[ask].append(time.time())
        elif request_id in self.hand:
            self.hand.remove(request_id)


class Connection:
    """What a door would be to the relay."""

    def __init__(self, bot, reads):
        self.unwritten = []
        self._bot = bot
        self._reads = reads

    def deliver(self, frame, encoded):
        if self._reads:
            self._bot.receive(frame)
        elif frame["type"] == "ask":
            self.unwritten.append(frame["request_id"])

    async def drained(self):
        pass

    def evict(self, error):
        raise AssertionError(error)


class Alarms(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.raised = []

    def emit(self, record):
        self.raised.append(self.format(record))


class World:
    def __init__(self, dice):
        self.broker = Broker(dice)
        self.relays = []
        self.bots = {address: Bot(self, address) for address in CAPACITIES}
        self.results = []  # (operation, arguments, when it began, result)
        self.polls = []  # (when it ended, the asks that it listed)
        self.calls = set()
        self.answered = set()  # an agent that has replied has done with the ask, and is sent no cancel
        self.deliveries = defaultdict(list)  # by `identity`, like the three below
        self.delivered_at = defaultdict(list)
        self.attempts = defaultdict(list)
        self.signs_of_life = defaultdict(list)
        self.alarms = Alarms()
        self._has_lost_deadlines = False

    async def open(self, *, max_asks=None, replicas=1, **settings):
        """With `max_asks`, retention purges all but that many asks, which frees their keys."""
        history, nats = Retention(max_asks=max_asks or 10**6), Nats(url="nats://memory", replicas=replicas)
        self._config = CONFIG.model_copy(update={"history": history, "nats": nats, **settings})
        logging.getLogger("bridge").addHandler(self.alarms)
        asyncio.get_running_loop().set_exception_handler(
            lambda _, problem: self.alarms.raised.append(repr(problem.get("exception") or problem))
        )
        self.relays = [await self._start() for _ in range(2)]
        for number, bot in enumerate(self.bots.values()):
            await bot.connect(self.relays[number % 2])
        await asyncio.sleep(0.1)

    async def _start(self):
        with mock.patch("bridge.store.bus.Wire", partial(BrokerWire, self.broker)):
            bus = Bus(self._config, "nats://memory")
        bus.reserve.open = mock.AsyncMock()  # the broker has no disk to fill
        bus.reserve.keep = asyncio.Event().wait
        bus.losses.open = mock.AsyncMock()  # nor does it lose records, or refuse writes while connected
        bus.losses.run = bus.probe.run = bus.probe.fail_over = asyncio.Event().wait
        await bus.open()
        relay = Relay(self._config, bus, "admin")
        await relay.start()
        return relay

    async def _kill(self, relay):
        relay.bus.wire.up.clear()
        relay.sessions.stop()
        for bot in self.bots.values():
            if bot.relay is relay:
                bot.disconnect()
        await relay.tasks.close()
        await relay.bus.close()

    async def crash(self, number):
        """Kill a bridge wherever its operations have got to, and start another."""
        await self._kill(self.relays[number])
        self.relays[number] = await self._start()

    async def delete_deadlines(self):
        self.broker.delete_stream(DEADLINES)
        self._has_lost_deadlines = True

    async def delete_checkpoint(self):
        """Say whether there was one."""
        presence = self.broker.streams["KV_HERMES_PRESENCE"]
        return bool(presence.purge(filter=f"$KV.HERMES_PRESENCE.{CHECKPOINT_KEY}")["purged"])

    def hold_log(self, relay, seconds, after=0, stream="HERMES_HISTORY"):
        """For this long the server gives a bridge's follower of a stream no record after a sequence."""
        for consumer in self.broker.streams[stream].consumers.values():
            if consumer.wire is relay.bus.wire:
                consumer.hold(seconds, after)

    async def close(self):
        logging.getLogger("bridge").removeHandler(self.alarms)
        for relay in self.relays:
            await self._kill(relay)

    async def call(self, relay, name, operation, /, **arguments):
        """Begin an operation, which runs on beside whatever comes next."""

        async def perform():
            began = time.time()
            try:
                result = await relay.perform(Caller(name=name), operation, arguments)
            except BridgeError as error:
                # Erasing looks for notes in the deadlines bucket, and is to be repeated if that is missing.
                if not (operation == "erase" and error.code == "UNAVAILABLE" and self._has_lost_deadlines):
                    raise
            else:
                if operation == "list_asks":
                    return self.polls.append((time.time(), [one for one in result if one["to"] == name]))
                self.results.append((operation, arguments, began, result))
                if operation == "reply" and result["ok"]:
                    self._note_receipt(arguments["request_id"])

        task = relay.tasks.spawn(perform())
        self.calls.add(task)
        task.add_done_callback(self.calls.discard)

    def reads(self):
        """Return the ids of the asks that their targets have been shown as open."""
        return {one["request_id"] for _, listed in self.polls for one in listed if one["status"] == "pending"}

    def note_reply(self, request_id):
        self.answered.add(self.latest(request_id))
        for bot in self.bots.values():
            bot.hand = [held for held in bot.hand if held != request_id]

    def _note_receipt(self, request_id):
        """The reply may have gone to an ask that took the id while it was on its way."""
        answered = (end for end in self.records("end") if end["status"] in ("ok", "failed"))
        if self.latest(request_id) in map(identity, answered):
            self.note_reply(request_id)

    @property
    def history(self):
        return self.broker.streams["HERMES_HISTORY"]

    def records(self, kind):
        """Return every `ask` or `end` record that history has had, in order, with when it was purged.

        A record that retention has copied is listed once, and was purged when its last copy was. One that
        was erased is listed as it was, with the time of its stub.
        """
        records = {}
        for message in self.history.log:
            if message.subject.split(".")[2] == kind:
                copied = re.search(rb"Hermes-Copy-Of: (\d+)", message.headers)
                purged_at = self.history.purged_at.get(message.seq, float("inf"))
                record = json.loads(message.data) | {"purged_at": purged_at}
                if record.get("erased"):
                    erased = [one for one in records.values() if identity(one) == identity(record)][-1]
                    assert erased.get("status") == record.get("status"), "a second outcome"
                    erased |= {"purged_at": purged_at, "erased_at": erased.get("erased_at", message.at)}
                else:
                    records[int(copied[1]) if copied else message.seq] = record
        return list(records.values())

    def latest(self, request_id):
        """Return the `identity` of the last ask with this id."""
        message = next(m for m in reversed(self.history.log) if m.subject.endswith(f".ask.{request_id}"))
        return identity(json.loads(message.data))

    def deadlines(self):
        """Return the request ids that have a key in the deadlines bucket."""
        last = self.broker.streams[DEADLINES].last if DEADLINES in self.broker.streams else {}
        return [key.rpartition(".")[2] for key, message in last.items() if b"DEL" not in message.headers]
