"""Asks grouped by a key."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from .ask import Ask

Key = TypeVar("Key", bound=Hashable)

_NONE: Mapping[str, Ask] = {}


class AskIndex(Generic[Key]):
    """Finds the asks that share a key, by request id and in the order that they were made."""

    def __init__(self) -> None:
        self._groups: dict[Key, dict[str, Ask]] = {}

    def __getitem__(self, key: Key) -> Mapping[str, Ask]:
        return self._groups.get(key, _NONE)

    def __iter__(self) -> Iterator[Ask]:
        return (ask for group in self._groups.values() for ask in group.values())

    def add(self, key: Key, ask: Ask) -> None:
        group = self._groups.get(key)
        if group is None:
            self._groups[key] = {ask.id: ask}
            return
        younger = []
        while group and next(reversed(group.values())).entry.order > ask.entry.order:
            younger.append(group.popitem())
        group[ask.id] = ask
        if younger:
            group.update(reversed(younger))

    def remove(self, key: Key, ask: Ask) -> None:
        group = self._groups.get(key)
        if group and group.pop(ask.id, None) and not group:
            del self._groups[key]
