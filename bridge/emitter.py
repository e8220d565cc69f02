"""How one part of the server tells others of a change, without knowing who they are."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Change = TypeVar("Change")
Kind = TypeVar("Kind")


class Emitter(Generic[Change]):
    """Passes each change to every subscriber, at once and in the order that they subscribed."""

    def __init__(self) -> None:
        self._subscribers: tuple[Callable[[Change], object], ...] = ()
        self._by_kind: dict[type, list[Callable[[Any], object]]] = {}

    def subscribe(self, subscriber: Callable[[Change], object]) -> None:
        """The subscriber must not block."""
        self._subscribers += (subscriber,)

    def on(self, kind: type[Kind], subscriber: Callable[[Kind], object]) -> None:
        """Subscribe for good to the changes of one class. It is told after those who take all."""
        self._by_kind.setdefault(kind, []).append(subscriber)

    def unsubscribe(self, subscriber: Callable[[Change], object]) -> None:
        self._subscribers = tuple(other for other in self._subscribers if other != subscriber)

    def emit(self, change: Change) -> None:
        for subscriber in self._subscribers:
            subscriber(change)
        for subscriber in self._by_kind.get(type(change), ()):
            subscriber(change)
