"""Codex's mode makes it ask first. These settings close what that leaves open."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from ....protocol.sizes import Fields
from .variables import object_in

_CONFIG = "CODEX_CONFIG"


async def variables(command: Sequence[str], env: Mapping[str, str], is_strict: bool) -> dict[str, str]:
    """Raises CannotRun."""
    # With a goal, it goes on starting turns after its ask has ended.
    config = object_in(env, _CONFIG) | {"features.goals": False}
    if is_strict:  # it runs `env` unasked, so its commands get no variable named KEY, SECRET or TOKEN
        config["shell_environment_policy.ignore_default_excludes"] = False
    return {_CONFIG: json.dumps(config)}


def session_meta(directory: Path, env: Mapping[str, str], is_strict: bool) -> Fields:
    return {"mcpStartupAwaitTimeoutMs": 30_000}  # else its first turn has no MCP tools
