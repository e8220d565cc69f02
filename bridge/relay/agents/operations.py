"""The operations on agents and their events."""

from ...bus.presence import Presence
from ...protocol import arguments
from ...protocol.sizes import Fields
from ..callers import Caller
from .directory import Directory
from .events import Events
from .session import Session


def describe_agents(directory: Directory, presence: Presence) -> list[Fields]:
    listed = []
    for name, agent in directory.agents.items():
        instances = sorted(presence.instances(name))
        state = {"online": bool(instances), "description": agent.description, "instances": instances}
        listed.append({"name": name, **state})
    return listed


def _session(caller: Caller) -> Session:
    assert caller.session  # the row has `needs_session`
    return caller.session


class AgentOperations:
    """Each public method is the operation of that name in `protocol.operations`."""

    def __init__(self, directory: Directory, presence: Presence, events: Events) -> None:
        self._directory = directory
        self._presence = presence
        self._events = events

    async def list_agents(self, caller: Caller, args: arguments.ListAgents) -> list[Fields]:
        return describe_agents(self._directory, self._presence)

    async def subscribe(self, caller: Caller, args: arguments.Subscription) -> Fields:
        self._events.subscribe(_session(caller), args.pattern)
        return {"ok": True}

    async def unsubscribe(self, caller: Caller, args: arguments.Subscription) -> Fields:
        self._events.unsubscribe(_session(caller), args.pattern)
        return {"ok": True}
