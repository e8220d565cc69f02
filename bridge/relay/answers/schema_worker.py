"""The process in which JSON Schemas are run, so that a slow one cannot hold the bridge.

It reads a line `{"schema", "data"?}` and writes a line: what is wrong as a JSON string, or null. With no
`data`, it is the schema itself that is checked. It is run by its path, and imports nothing of the bridge.
"""

import json
import os
import signal
import sys
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

_QUOTED_CHARS = 300


class TooSlow(BaseException):
    """The time limit has passed. It is no Exception, so that no library swallows it."""


def _shortened(text: str) -> str:
    """A message can quote a whole value. What is wrong with it comes at the end."""
    half = _QUOTED_CHARS // 2
    return text if len(text) <= _QUOTED_CHARS else f"{text[:half]} … {text[-half:]}"


def _misfit(schema: dict[str, Any], data: Any) -> str | None:
    # With a registry of its own, the validator fetches nothing.
    validator = validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())
    error = best_match(validator.iter_errors(data))
    return error and f"at {_shortened(error.json_path)}, {_shortened(error.message)}"


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    resolver = resolver.in_subresource(resource)
    for keyword in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
        if isinstance(reference := resource.contents.get(keyword), str):
            resolver.lookup(reference)
    for subresource in resource.subresources():
        _check_references(subresource, resolver)


def _flaw(schema: dict[str, Any]) -> str | None:
    dialect = schema.get("$schema", "")
    if not isinstance(dialect, str):
        return "$schema is not a string"
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return f"at {_shortened(error.json_path)}, {_shortened(error.message)}"
    if "object" not in schema.get("type", "object"):
        return "an answer's data is an object, so the schema's `type` must allow one"
    resource = specification_with(dialect, default=DRAFT202012).create_resource(schema)
    _check_references(resource, Registry().resolver_with_root(resource))
    _misfit(schema, {})  # a schema that only refers to itself never comes to an end
    return None


def _problem(task: dict[str, Any], seconds: float) -> str | None:
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            return _misfit(task["schema"], task["data"]) if "data" in task else _flaw(task["schema"])
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except TooSlow:
        return f"matching the schema took more than {seconds:g} s"
    except Unresolvable as error:
        return f"it refers to {_shortened(error.ref)!r}, which is not in the schema, and nothing is fetched"
    except RecursionError:
        return "the schema refers to itself without end"
    except Exception as error:  # a reference can lead to what is no schema, and then anything may be raised
        return f"the schema cannot be applied ({_shortened(repr(error))})"


def _time_is_up(*_: object) -> None:
    raise TooSlow


def main() -> None:
    os.nice(5)
    signal.signal(signal.SIGPROF, _time_is_up)
    for line in sys.stdin.buffer:  # ends when the bridge does
        print(json.dumps(_problem(json.loads(line), float(sys.argv[1]))), flush=True)


if __name__ == "__main__":
    main()
