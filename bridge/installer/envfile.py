"""Reading and setting variables in a `.env` file, with the parser that Hermes reads it with."""

import io
import re
from collections.abc import Collection

from dotenv.main import resolve_variables
from dotenv.parser import Binding, parse_stream

from .errors import InstallError

_BOM = "\N{BYTE ORDER MARK}"
_VALUE = re.compile(
    r"""(=(?![ \t]+#)[ \t]*|=)(?:'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|.*?(?=[ \t]+#|[ \t]*(?:\r|\n|$)))""", re.S
)


def _bindings(text: str) -> list[Binding]:
    return list(parse_stream(io.StringIO(text, newline="")))


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w.:/@%+=,-]+", value):
        return value
    # Hermes reads other profiles' files with its own parser, which knows escapes only in these quotes.
    if re.search(r"['\\]", value):
        return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
    return f"'{value}'"


def _rewritten(binding: Binding, value: str) -> str:
    """Keep `export`, the spacing and a comment after the value."""
    line = binding.original.string
    if binding.value == value:
        return line
    if binding.value is None:
        return line.replace(binding.key or "", f"{binding.key}={_quoted(value)}", 1)
    return _VALUE.sub(lambda found: found[1] + _quoted(value), line, count=1)


def read_variables(text: str) -> dict[str, str]:
    pairs = ((each.key, each.value) for each in _bindings(text.removeprefix(_BOM)) if each.key)
    return {name: value or "" for name, value in resolve_variables(pairs, override=True).items()}


def without_variables(text: str, names: Collection[str]) -> str:
    """Return `text` without the lines that set these. The blank lines before one stay."""
    kept = [_BOM] if text.startswith(_BOM) else []
    for binding in _bindings(text.removeprefix(_BOM)):
        lines = binding.original.string
        kept.append(lines[: -len(lines.lstrip())].rstrip(" \t") if binding.key in names else lines)
    return "".join(kept)


def with_variables(text: str, variables: dict[str, str]) -> str:
    """Return `text` with these set and every other byte kept. Raises InstallError."""
    if "\0" in text:
        raise InstallError("it is not UTF-8 text. Save it as UTF-8")
    body = text.removeprefix(_BOM)
    bindings = _bindings(body)
    edited = "".join(
        _rewritten(binding, variables[binding.key]) if binding.key in variables else binding.original.string
        for binding in bindings
    )
    newline = "\r\n" if "\r\n" in text else "\n"
    for name, value in variables.items():
        if all(binding.key != name for binding in bindings):
            edited += "" if edited[-1:] in ("", "\n") else newline
            edited += f"{name}={_quoted(value)}{newline}"
    read = read_variables(edited)
    for name, value in variables.items():
        if read.get(name) != value:
            cause = "its value holds `${`" if "${" in value else "an earlier line has an unclosed quote"
            raise InstallError(f"Hermes would misread {name}, because {cause}")
    # The mark would become part of the name of a variable that we put first.
    marked = text.startswith(_BOM) and not edited.startswith(tuple(variables))
    return _BOM + edited if marked else edited
