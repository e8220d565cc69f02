"""The relay's parts, put together behind the few calls that the doors make."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from ..bus.bus import Bus
from ..bus.errors import StorageFull, Unavailable
from ..bus.records import EndRecord, Session
from ..config import Config
from ..protocol.addresses import Address
from ..protocol.errors import BridgeError
from ..protocol.ids import random_id
from ..protocol.operations import OPERATIONS
from ..protocol.sizes import encode
from ..tasks import Tasks
from . import operations
from .agents.directory import Directory
from .agents.events import Events
from .agents.sessions import Port, Seat, Seats
from .asks.admission import Admission
from .asks.dispatch import Dispatch, cancel_frame
from .asks.guards import Guards
from .asks.heartbeats import Heartbeats
from .asks.intake import Intake
from .asks.ledger import Ledger, OpenAsk
from .asks.outcomes import Fields
from .asks.routing import Routing
from .asks.tracker import Tracker
from .asks.waits import Waits
from .asks.watcher import Watcher
from .callers import Caller
from .files.access import Files
from .files.uploads import Uploads
from .history.replay import Replay

logger = logging.getLogger("bridge")

Handler = Callable[["Relay", Caller, Any], Awaitable[Any]]


class Relay:
    def __init__(self, config: Config, bus: Bus, shared_admin_token: str) -> None:
        self.config = config
        self.bus = bus
        self.tasks = tasks = Tasks()
        self.directory = directory = Directory(config, shared_admin_token)
        self.events = events = Events(bus, directory)
        self.seats = seats = Seats(bus, directory, events)
        self.ledger = ledger = Ledger()
        self.tracker = tracker = Tracker(bus, ledger, events)
        routing = Routing(ledger, bus.presence)
        guards = Guards(config.limits, ledger, routing, bus.index)
        admission = Admission(bus, directory, tracker, routing, guards)
        self.files = Files(bus.files)
        self.uploads = Uploads(config.limits, bus)
        self.intake = Intake(config, bus, ledger, tracker, admission, guards, seats, events, self.files)
        self.waits = Waits(config, bus, directory, ledger, tracker)
        self.heartbeats = Heartbeats(config, bus, ledger, tracker, seats, tasks)
        self.watcher = Watcher(config, bus, ledger, tracker, routing, seats, tasks)
        self.replay = Replay(bus, directory, ledger)
        self._dispatch = Dispatch(config, bus, ledger, tracker, routing, seats, tasks)
        self._handlers: dict[str, Handler] = {name: getattr(operations, name) for name in OPERATIONS}
        self._performing = 0
        events.on_foreign.append(self._heard_of)

    async def start(self) -> None:
        for part in (self.events, self.seats, self.tracker, self.heartbeats):
            await part.listen()
        await self.bus.follow()
        for loop in (self.watcher.run, self.watcher.sweep, self._dispatch.run, self.uploads.sweep):
            self.tasks.keep(loop)

    async def drain(self, seconds: float) -> None:
        """Answer waiting callers with `pending`, and give operations under way this long to finish."""
        self.seats.stopping = True
        self.waits.stop()
        end = asyncio.get_running_loop().time() + seconds
        while self._performing and asyncio.get_running_loop().time() < end:
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.05)  # for the doors to write the results

    def reload(self, config: Config) -> None:
        """Take the agents, tokens and access rules from `config`."""
        self.directory.load(config)
        self.seats.evict_revoked()

    async def perform(self, caller: Caller, name: str, args: Fields | None) -> Any:
        """Run an operation. Refusals are results; BridgeError is for a malformed or impossible call."""
        if name not in OPERATIONS:
            raise BridgeError(
                "METHOD_NOT_FOUND", f"No operation {name[:60]!r}. Known: {', '.join(OPERATIONS)}."
            )
        self._performing += 1
        try:
            return await self._handlers[name](self, caller, OPERATIONS[name].parse(args))
        except Unavailable as error:
            raise BridgeError("UNAVAILABLE", f"{error}.") from None
        except BridgeError:
            raise
        except Exception:
            logger.exception("The operation %s failed", name)
            raise BridgeError("INTERNAL", f"{name} failed inside the bridge; its log says why.") from None
        finally:
            self._performing -= 1

    def agents(self) -> list[Fields]:
        listed = []
        for name, agent in self.directory.agents.items():
            instances = sorted(self.bus.presence.instances(name))
            state = {"online": bool(instances), "description": agent.description, "instances": instances}
            listed.append({"name": name, **state})
        return listed

    async def prepare_seat(
        self, address: Address, port: Port, token: str, *, original: bool = False, **terms: Any
    ) -> Seat:
        """Store a new session with the `terms` of its hello, ready for `seats.enter`. Raises Unavailable."""
        presence = self.bus.presence
        session = Session(
            session_id=random_id(),
            bridge_id=presence.bridge_id,
            agent=address.agent,
            instance=address.instance or "",
            order=presence.next_order(address),
            **terms,
        )
        with suppress(StorageFull):  # the bot must be able to reply; presence stores it when there is room
            await presence.announce(session)
        return Seat(session=session, port=port, token=token, original=original)

    async def sort_out(self, agent: str, working: list[str]) -> tuple[list[OpenAsk], list[Fields]]:
        """Split what a returning bot is working on: its asks still open, and cancel frames for the rest."""
        held, cancels = [], []
        for request_id in dict.fromkeys(working):
            found = await self.tracker.find(request_id)
            if isinstance(found, OpenAsk) and found.entry.to == agent:
                held.append(found)
                continue
            status = found.status if isinstance(found, EndRecord) and found.to == agent else "unknown_request"
            if frame := cancel_frame(request_id, status):
                cancels.append(frame)
        return held, cancels

    def resume(self, seat: Seat, held: list[OpenAsk], cancels: list[Fields]) -> None:
        """Seat a returning bot with what `sort_out` found. Some of that may have ended since."""
        seat.in_hand = {ask.id for ask in held if not ask.outcome}
        for ask in held:
            ask.named_by |= {seat.session.address}
        late = (cancel_frame(ask.id, ask.outcome["status"]) for ask in held if ask.outcome)
        for frame in [*cancels, *filter(None, late)]:
            seat.port.deliver(frame, encode(frame))
        self.seats.enter(seat)

    def _heard_of(self, topic: str, data: Fields) -> None:
        if topic == "ask.started":
            self._dispatch.accepted(data["request_id"])
