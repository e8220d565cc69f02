"""The process in which JSON Schemas are run, so that a costly one cannot hold the bridge.

It reads a line `{"schema", "data"?}`. With no `data`, it is the schema itself that is checked. It writes a
line `{"problem"}`, with what is wrong or null, or else `{"unchecked": true}`. A signal ends it if a check
takes too much time or memory. It is run by its path, and imports nothing of the bridge.
"""

import json
import os
import re
import resource
import signal
import sys
from collections.abc import Hashable
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from jsonschema_rs import (
    Draft202012Validator,
    FancyRegexOptions,
    ReferencingError,
    ValidationError,
    ValidationErrorKind,
    Validator,
    validator_cls_for,
)

Schema = dict[str, Any]

_QUOTED_CHARS = 300
_DRAFTS_BEFORE_4 = re.compile(r"json-schema\.org/draft-0[0-3]/")
_CONSTRAINTS = {
    *("type", "enum", "const", "$ref", "$dynamicRef", "$recursiveRef"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("required", "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas"),
}
# The keys of these are names, so one that is spelt `enum` is no keyword.
_BY_NAME = {"properties", "patternProperties", "dependencies", "dependentSchemas", "$defs", "definitions"}
_ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"}

# The limits on time and memory govern. The validator's own would refuse a long text that fits.
_PATTERN_OPTIONS = FancyRegexOptions(backtrack_limit=2**31, size_limit=2**27)
_ESCAPE = re.compile(r"\\.")
_CLASS_OR_ESCAPE = re.compile(r"\[(?:\\.|[^\]\\])*+\]|\\.")
_BOUNDARIES = {r"\b": r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))", r"\B": r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))"}
_ANGLES = {r"\<": r"\x3c", r"\>": r"\x3e"}


class _UniqueItems:
    """The validator's own hashes numbers as floats, so 2,400 serial numbers of 21 digits take it over 2 s."""

    def __init__(self, parent_schema: Schema, value: Any, schema_path: list[str | int]) -> None:
        self._demanded = value is True

    def validate(self, instance: Any) -> None:
        if self._demanded and isinstance(instance, list):
            seen: dict[Hashable, int] = {}
            for index, item in enumerate(instance):
                if (first := seen.setdefault(_hashable(item), index)) != index:
                    raise ValueError(f"items {first} and {index} are equal, but each must be unique")


def _hashable(value: Any) -> Hashable:
    """Two results are equal if JSON Schema calls the values equal: 1 is 1.0, but it is not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value


class _PythonPattern:
    """`pattern` in Python's syntax, which an ask that is already stored may have."""

    def __init__(self, parent_schema: Schema, value: Any, schema_path: list[str | int]) -> None:
        self._pattern = re.compile(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._pattern.search(instance):
            raise ValueError(f"{instance!r} does not match {self._pattern.pattern!r}")


def _shortened(text: str) -> str:
    """A message can quote a whole value. What is wrong with it comes at the end."""
    half = _QUOTED_CHARS // 2
    return text if len(text) <= _QUOTED_CHARS else f"{text[:half]} … {text[-half:]}"


def _respelt_pattern(pattern: str) -> str:
    """The validator's `\\b` counts every alphabet's letters, and its `\\<` and `\\>` are a word's ends."""

    def respelt(found: re.Match[str]) -> str:
        return _BOUNDARIES.get(found[0]) or _ESCAPE.sub(lambda one: _ANGLES.get(one[0], one[0]), found[0])

    return _CLASS_OR_ESCAPE.sub(respelt, pattern)


def _respelt(part: Any) -> Any:
    """Return a schema with its patterns and references spelt so that the validator takes their meaning."""
    if isinstance(part, list):
        return [_respelt(item) for item in part]
    if not isinstance(part, dict):
        return part
    part = {keyword: _respelt_value(keyword, value) for keyword, value in part.items()}
    if isinstance(reference := part.get("$ref"), str) and reference.startswith("#"):
        part["$ref"] = "#" + quote(reference[1:], safe="/$%")  # generators write `#/$defs/Page<Größe>`
    if isinstance(pattern := part.get("pattern"), str):
        part["pattern"] = _respelt_pattern(pattern)
    if isinstance(patterns := part.get("patternProperties"), dict):
        part["patternProperties"] = {_respelt_pattern(key): value for key, value in patterns.items()}
    return part


def _respelt_value(keyword: str, value: Any) -> Any:
    if keyword in _BY_NAME and isinstance(value, dict):
        return {name: _respelt(schema) for name, schema in value.items()}
    return value if keyword in ("const", "enum") else _respelt(value)


def _validator(schema: Schema, **keywords: Any) -> Validator:
    """Raises ValidationError for a schema that cannot be read."""
    try:
        draft = validator_cls_for(schema)
    except ReferencingError:  # `$schema` names no draft
        draft = Draft202012Validator
    return draft(
        _respelt(schema),
        offline=True,
        validate_formats=False,
        pattern_options=_PATTERN_OPTIONS,
        keywords={"uniqueItems": _UniqueItems, **keywords},
    )


def _closest(error: ValidationError) -> ValidationError:
    """Of a value that fits no alternative, return the error of the one that it comes closest to, if any."""
    if not isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        return error

    def is_of_another_kind(errors: list[ValidationError]) -> bool:
        # A `const` just inside is the tag by which a union tells its members apart.
        found = {(one.kind.name, len(one.instance_path) - len(error.instance_path)) for one in errors}
        return bool(found & {("type", 0), ("const", 1)})

    meant = [errors for errors in error.kind.context if errors and not is_of_another_kind(errors)]
    return _closest(meant[0][0]) if len(meant) == 1 else error


def _described(error: ValidationError) -> str:
    error = _closest(error)
    message = error.message
    for written, respelt in (_BOUNDARIES | _ANGLES).items():
        message = message.replace(respelt, written)
    steps = (
        f".{step}" if str(step).isidentifier() else f"[{json.dumps(step, ensure_ascii=False)}]"
        for step in error.instance_path
    )
    return f"at {_shortened('$' + ''.join(steps))}, {_shortened(message)}"


def _flaw(schema: Schema) -> str | None:
    if _DRAFTS_BEFORE_4.search(str(schema.get("$schema"))):
        return "its `$schema` is older than draft 4"
    try:
        _validator(schema)
    except ValidationError as error:
        if isinstance(error.kind, ValidationErrorKind.Referencing):
            return f"a reference is not in the schema, and nothing is fetched ({_shortened(error.message)})"
        if error.message.endswith('is not a "regex"'):
            return f"{_described(error)}: patterns are written as in JavaScript, with its `u` flag"
        return _described(error)
    if "object" not in schema.get("type", "object"):
        return "an answer's data is an object, so the schema's `type` must allow one"
    idle = [
        key for key in schema if key not in _ANNOTATIONS and not key.startswith(("$", "x-", "definitions"))
    ]
    if idle and _CONSTRAINTS.isdisjoint(schema):
        return (
            f"any data would fit it, as {_shortened(str(idle))} demands nothing of an object. "
            'Give a schema such as {"type": "object", "properties": {…}}'
        )
    return None


def _stored_validator(schema: Schema) -> Validator | None:
    """An ask's schema was checked when the ask was made, but perhaps by another version of the bridge."""
    with suppress(ValidationError):
        return _validator(schema)
    with suppress(ValidationError):
        return _validator(schema, pattern=_PythonPattern)
    return None


def _verdict(task: dict[str, Any]) -> dict[str, object]:
    if "data" not in task:
        return {"problem": _flaw(task["schema"])}
    if not (validator := _stored_validator(task["schema"])):
        return {"unchecked": True}  # or no answer could ever end the ask
    try:
        if not validator.is_valid(task["data"]):  # this is far cheaper than looking for an error
            validator.validate(task["data"])
    except ValidationError as error:
        return {"problem": _described(error)}
    return {"problem": None}


def main(seconds: float, memory_bytes: int) -> None:
    os.nice(5)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold an answer
    with suppress(ValueError):  # macOS refuses it, and so does a system whose own limit is lower
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for line in sys.stdin.buffer:  # ends when the bridge does
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            verdict = _verdict(json.loads(line, parse_float=Decimal))  # as a float, 1e23 is not 10**23
        except MemoryError:
            os.abort()  # as the validator does
        except BaseException as error:  # a panic in the validator is no Exception
            verdict = {"problem": f"the schema cannot be applied ({_shortened(repr(error))})"}
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
