"""Small edits to YAML text that leave every other byte alone.

Even a round-trip dumper changes indentation, line ends and the spelling of values. Here the parser only says
where things are, and each edit is checked by loading its result.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from .errors import InstallError

Keys = Sequence[str]

_NEWLINE = re.compile(r"\r\n|\r|\n")
_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")


def _load(text: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InstallError(f"it is not valid YAML: {error.problem}{line}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InstallError(f"it is not valid YAML: {str(error).splitlines()[0]}") from None


def _with(data: Any, keys: Keys, value: Any) -> Any:
    if not keys:
        return value
    return {**(data or {}), keys[0]: _with((data or {}).get(keys[0]), keys[1:], value)}


def _flow(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=2**31).strip()[1:-1]


def _canonical(data: Any) -> str:
    """Unlike `==`, this finds `.nan` equal to itself."""
    if isinstance(data, dict):
        return repr(sorted((repr(key), _canonical(value)) for key, value in data.items()))
    return json.dumps([_canonical(item) for item in data]) if isinstance(data, list) else repr(data)


class Document:
    """Every method raises InstallError rather than change anything that it was not asked to."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._data = _load(text)
        self._newline = found[0] if (found := _NEWLINE.search(text)) else "\n"

    def get(self, *keys: str) -> Any:
        data = self._data
        for depth, key in enumerate(keys):
            if data is not None and not isinstance(data, dict):
                raise InstallError(f"{'.'.join(keys[:depth]) or 'its top level'} is not a mapping")
            data = (data or {}).get(key)
        return data

    def put(self, keys: Keys, value: Any) -> None:
        key, node, missing = self._find(keys)
        addition = _with(None, missing, value)
        if missing and isinstance(node, MappingNode) and node.flow_style:
            at = self.text.index("{", node.start_mark.index) + 1
            text = self._spliced(at, at, _flow(addition)[1:-1] + (", " if node.value else ""))
        elif missing and isinstance(node, MappingNode):
            last_key = node.value[-1][0]
            at = node.end_mark.index if key is None else self._line_end(key)
            if key is None and _ends_in_open_text(self.text):
                at = last_key.start_mark.index - last_key.start_mark.column
            text = self._with_block(at, addition, last_key.start_mark.column)
        elif node is None or (key is None and not node.value):
            text = self._with_block(len(self.text), addition, 0)
        elif key is not None and node.value == "" and isinstance(addition, dict | list):
            text = self._with_block(self._line_end(key), addition, key.start_mark.column + 2)
        elif key is not None and isinstance(node, SequenceNode) and not node.flow_style:
            start, end = self._line_end(key), self._line_end(_last_token(key, node))
            indent = " " * node.start_mark.column
            lines = [*_COMMENT.findall(self.text[start:end]), *_block(addition)]
            text = self._spliced(start, end, "".join(indent + line + self._newline for line in lines))
        else:
            written = (" " if node.value == "" else "") + _flow(addition)
            text = self._spliced(node.start_mark.index, node.end_mark.index, written)
        self._accept(text, keys, value)

    def append(self, keys: Keys, item: str) -> None:
        items = [*(self.get(*keys) or []), item]
        _, node, missing = self._find(keys)
        if missing or not isinstance(node, SequenceNode):
            return self.put(keys, items)
        if not node.value:
            at = self.text.index("[", node.start_mark.index) + 1
            return self._accept(self._spliced(at, at, _flow(item)), keys, items)
        last = node.value[-1]
        if node.flow_style:
            text = self._spliced(last.end_mark.index, last.end_mark.index, f", {_flow(item)}")
        else:
            line = self.text[last.start_mark.index - last.start_mark.column :]
            text = self._with_block(self._line_end(last), [item], len(line) - len(line.lstrip(" ")))
        return self._accept(text, keys, items)

    def remove(self, keys: Keys, item: str) -> None:
        """Take the first `item` out of a list. A comment beside it stays."""
        items = list(self.get(*keys))
        position = items.index(item)
        del items[position]
        key, node, missing = self._find(keys)
        if missing or key is None or not isinstance(node, SequenceNode):
            return self.put(keys, items)
        found = node.value[position]
        start, end = found.start_mark.index, found.end_mark.index
        rest = self.text[end:]
        if node.flow_style:
            return self._accept(self._without_item(start, end), keys, items)
        if self.text[end : self._line_end(found)].strip():
            start, end = self.text.rindex("-", 0, start), len(self.text) - len(rest.lstrip(" "))
        else:
            start, end = start - found.start_mark.column, self._line_end(found)
        text = self._spliced(start, end, "")
        if not items:
            colon = text.index(":", key.end_mark.index) + 1
            text = f"{text[:colon]} []{text[colon:]}"
        return self._accept(text, keys, items)

    def delete(self, keys: Keys) -> None:
        """Take a key out, with the mappings that this leaves empty. Comments among its lines stay."""
        while len(keys) > 1 and len(self.get(*keys[:-1])) == 1:
            keys = keys[:-1]
        rest = {name: value for name, value in self.get(*keys[:-1]).items() if name != keys[-1]}
        parent, (key, node, missing) = self._find(keys[:-1])[1], self._find(keys)
        text = self.text
        if not missing and key is not None and node is not None and isinstance(parent, MappingNode):
            start = key.start_mark.index
            if parent.flow_style:
                text = self._without_item(start, node.end_mark.index)
            else:
                start, end = start - key.start_mark.column, self._line_end(_last_token(key, node))
                comments = _COMMENT.findall(self.text[start:end])
                text = self._spliced(start, end, "".join(comment + self._newline for comment in comments))
            if not (rest or parent.flow_style):
                return self._accept(text, (), None)
        return self._accept(text, keys[:-1], rest, advice=f"Remove {'.'.join(keys)} yourself")

    def _without_item(self, start: int, end: int) -> str:
        """Cut an item, and a comma, out of a `[…]` or a `{…}`."""
        rest = self.text[end:].lstrip()
        if self.text[:start].endswith(", "):
            start -= 2
        elif rest.startswith(","):
            end = len(self.text) - len(rest[1:].lstrip(" "))
        return self._spliced(start, end, "")

    def _find(self, keys: Keys) -> tuple[Node | None, Node | None, Keys]:
        """Return the deepest of `keys` that is written out, its value, and the keys below it."""
        key, node = None, yaml.compose(self.text, yaml.SafeLoader)
        while keys and isinstance(node, MappingNode):
            pairs = [
                pair for pair in node.value if isinstance(pair[0], ScalarNode) and pair[0].value == keys[0]
            ]
            if not pairs:
                break
            (key, node), keys = pairs[-1], keys[1:]
        return key, node, keys

    def _line_end(self, node: Node) -> int:
        found = _NEWLINE.search(self.text, node.end_mark.index)
        return found.end() if found else len(self.text)

    def _spliced(self, start: int, end: int, new: str) -> str:
        return self.text[:start] + new + self.text[end:]

    def _with_block(self, at: int, value: Any, indent: int) -> str:
        lines = [" " * indent + line for line in _block(value)]
        opening = "" if self.text[:at].lstrip("\N{BYTE ORDER MARK}")[-1:] in "\r\n" else self._newline
        return self._spliced(at, at, opening + self._newline.join(lines) + self._newline)

    def _accept(self, text: str, keys: Keys, value: Any, advice: str = "") -> None:
        expected = _with(self._data, keys, value)
        try:
            sound = _canonical(yaml.safe_load(text)) == _canonical(expected)
        except (yaml.YAMLError, RecursionError):
            sound = False
        if not sound:
            name = ".".join(keys) or "it"
            raise InstallError(
                f"{name} cannot be changed without changing something else, such as a YAML alias. "
                + (advice or f"Set it to {_flow(value)} yourself")
            )
        self.text, self._data = text, expected


def _last_token(key: Node, node: Node) -> Node:
    """A block's own end lies past the blank lines and comments that follow it."""
    if isinstance(node, MappingNode) and not node.flow_style:
        return _last_token(*node.value[-1])
    if isinstance(node, SequenceNode) and not node.flow_style:
        return _last_token(key, node.value[-1])
    return key if node.start_mark.index == node.end_mark.index else node


def _ends_in_open_text(text: str) -> bool:
    """A newline after a `|` block that ends the file would become part of its value."""
    return _canonical(_load(text)) != _canonical(_load(text + "\n")) and not text.endswith(("\r", "\n"))


def _block(value: Any) -> list[str]:
    if isinstance(value, list):
        return [f"- {_flow(item)}" for item in value]
    [(key, inner)] = value.items()
    if inner and isinstance(inner, dict | list):
        return [f"{key}:", *(f"  {line}" for line in _block(inner))]
    return [f"{key}: {_flow(inner)}"]
