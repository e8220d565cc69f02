"""Codex runs any command that only reads, `env` included, so its commands must not get the owner's keys."""

import json
from collections.abc import Mapping, Sequence

from .variables import object_in

_CONFIG = "CODEX_CONFIG"


async def variables(command: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """Have it leave out each variable with KEY, SECRET or TOKEN in its name. Raises CannotRun."""
    config = object_in(env, _CONFIG) | {"shell_environment_policy.ignore_default_excludes": False}
    return {_CONFIG: json.dumps(config)}
