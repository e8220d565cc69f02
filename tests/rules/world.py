"""Two real relays on one broker, the bots that they serve, and a note of all that those were told."""

import asyncio
import json
import logging
import time
from collections import defaultdict
from functools import partial
from unittest import mock

from bridge.bus.bus import Bus
from bridge.config import Config
from bridge.protocol.addresses import Address
from bridge.relay.callers import Caller
from bridge.relay.relay import Relay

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
CAPACITIES = {"bob@1": 1, "bob@2": 2, "carol@1": 1}


class Bot:
    """The bot's side of a session, which a door would carry."""

    def __init__(self, world, address):
        self.address = Address.parse(address)
        self.capacity = CAPACITIES[address]
        self.relay = self.seat = None
        self.hand = []
        self.absences = []  # [from, until]
        self._world = world

    async def connect(self, relay):
        name = self.address.agent
        held, cancels = await relay.sort_out(name, list(self.hand))
        self.seat = await relay.prepare_seat(self.address, self, token(name), capacity=self.capacity)
        self.relay = relay
        relay.resume(self.seat, held, cancels)
        if self.absences:
            self.absences[-1][1] = time.time()

    def disconnect(self):
        self.relay.seats.leave(self.seat, "the connection closed", hung_up=True)
        self.relay = self.seat = None
        self.absences.append([time.time(), float("inf")])

    def deliver(self, frame, encoded):
        request_id = frame["request_id"]
        if frame["type"] == "ask":
            if request_id not in self._world.answered:
                self.hand.append(request_id)
            self._world.deliveries[request_id].append(self)
            self._world.signs_of_life[request_id].append(time.time())
        elif request_id in self.hand:
            self.hand.remove(request_id)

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
        self.results = []  # (operation, arguments, result)
        self.calls = set()
        self.answered = set()  # an agent that has replied has done with the ask, and is sent no cancel
        self.deliveries = defaultdict(list)
        self.signs_of_life = defaultdict(list)
        self.alarms = Alarms()

    async def open(self):
        logging.getLogger("bridge").addHandler(self.alarms)
        asyncio.get_running_loop().set_exception_handler(
            lambda _, problem: self.alarms.raised.append(repr(problem.get("exception") or problem))
        )
        self.relays = [await self._start() for _ in range(2)]
        for number, bot in enumerate(self.bots.values()):
            await bot.connect(self.relays[number % 2])
        await asyncio.sleep(0.1)

    async def _start(self):
        with mock.patch("bridge.bus.bus.Wire", partial(BrokerWire, self.broker)):
            bus = Bus(CONFIG, "nats://memory")
        bus.reserve.open = mock.AsyncMock()  # the broker has no disk to fill
        bus.reserve.keep = bus.retention.run = bus.retention.tidy = asyncio.Event().wait
        await bus.open()
        relay = Relay(CONFIG, bus, "admin")
        await relay.start()
        return relay

    async def _kill(self, relay):
        relay.bus.wire.up.clear()
        relay.seats.stopping = True
        for bot in self.bots.values():
            if bot.relay is relay:
                bot.disconnect()
        await relay.tasks.close()
        await relay.bus.close()

    async def crash(self, number):
        """Kill a bridge wherever its operations have got to, and start another."""
        await self._kill(self.relays[number])
        self.relays[number] = await self._start()

    async def close(self):
        logging.getLogger("bridge").removeHandler(self.alarms)
        for relay in self.relays:
            await self._kill(relay)

    async def call(self, relay, name, operation, **arguments):
        """Begin an operation, which runs on beside whatever comes next."""

        async def perform():
            self.results.append(
                (operation, arguments, await relay.perform(Caller(name=name), operation, arguments))
            )

        task = relay.tasks.spawn(perform())
        self.calls.add(task)
        task.add_done_callback(self.calls.discard)

    def records(self, kind):
        """Return history's `ask` or `end` records, in order."""
        messages = self.broker.streams["HERMES_HISTORY"].messages
        return [json.loads(message.data) for message in messages if message.subject.split(".")[2] == kind]

    def open_entries(self):
        last = self.broker.streams["KV_HERMES_DEADLINES"].last
        return [key for key, message in last.items() if key.count(".") == 2 and b"DEL" not in message.headers]
