"""The operations on history."""

from ...protocol import arguments
from ...protocol.sizes import Fields
from ..callers import Caller
from .erasing import Eraser
from .replay import Replay
from .stats import Statistics


class HistoryOperations:
    """Each public method is the operation of that name in `protocol.operations`."""

    def __init__(self, replay: Replay, eraser: Eraser, statistics: Statistics) -> None:
        self._replay = replay
        self._eraser = eraser
        self._statistics = statistics

    async def history(self, caller: Caller, args: arguments.History) -> Fields:
        return await self._replay.page(caller, args)

    async def erase(self, caller: Caller, args: arguments.Erase) -> Fields:
        return await self._eraser.erase(args.id)

    async def stats(self, caller: Caller, args: arguments.Stats) -> Fields:
        return await self._statistics.count(args)
