"""The operations on history."""

from ...protocol import arguments
from ...protocol.sizes import Fields
from ..callers import Caller
from .replay import Replay


class HistoryOperations:
    """Each public method is the operation of that name in `protocol.operations`."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    async def history(self, caller: Caller, args: arguments.History) -> Fields:
        return await self._replay.page(caller, args)
