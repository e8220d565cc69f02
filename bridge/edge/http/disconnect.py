"""Ending an operation's wait when its HTTP client goes away."""

from starlette.types import Scope

from ...relay.callers import Caller
from ..listeners import Peer


class LeavingOnDisconnect:
    """A context manager. The caller leaves when the client disconnects, or the block ends."""

    __slots__ = ("_caller", "_peer")

    def __init__(self, caller: Caller, scope: Scope) -> None:
        self._caller = caller
        self._peer: Peer = scope["state"]["peer"]

    def __enter__(self) -> None:
        self._peer.callers.append(self._caller)
        if self._peer.is_gone:
            self._caller.leave()

    def __exit__(self, *_: object) -> None:
        self._peer.callers.remove(self._caller)
        self._caller.leave()
