"""Who is calling an operation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..protocol.addresses import ADMIN

if TYPE_CHECKING:
    from .agents.sessions import Seat


@dataclass(kw_only=True, eq=False, slots=True)
class Caller:
    """A door never cancels an operation, which could stop it between two writes: it calls `leave`."""

    name: str
    seat: "Seat | None" = None  # the session, on ACP
    joins: bool = False  # the door's clients retry with no key, so a repeated ask joins the open one
    gone: bool = False
    on_leave: set[Callable[[], None]] = field(default_factory=set)

    @property
    def is_admin(self) -> bool:
        return self.name == ADMIN

    def leave(self) -> None:
        """End this caller's waits as `pending`. Its asks go on."""
        self.gone = True
        for callback in list(self.on_leave):
            callback()
