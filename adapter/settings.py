"""The plugin's settings, which Hermes loads from `.env`, and the files that it keeps in the Hermes home."""

import os
import secrets
from pathlib import Path

from hermes_constants import get_hermes_home

NAME = "hermes-bridge"
REQUIRED = ("HERMES_BRIDGE_TOKEN", "HERMES_BRIDGE_RELAY_URL")

# A gateway has ten threads for all its turns, and people's chats need some.
_CAPACITY = 6


def _read(name: str) -> str:
    return os.environ.get(f"HERMES_BRIDGE_{name}", "").strip()


def token() -> str:
    return _read("TOKEN")


def url() -> str:
    return _read("RELAY_URL")


def present() -> bool:
    return bool(token() and url())


def insecure() -> bool:
    return _read("INSECURE").lower() in ("true", "yes", "on", "1")


def capacity() -> int:
    text = _read("CAPACITY") or str(_CAPACITY)
    if not text.isdecimal():
        raise ValueError(
            f"HERMES_BRIDGE_CAPACITY is {text!r}; it must be a whole number, such as {_CAPACITY}."
        )
    return int(text)


def state_file(name: str) -> Path:
    """State lives outside the plugin's own directory, which an upgrade replaces."""
    directory = Path(get_hermes_home(), NAME)
    directory.mkdir(mode=0o700, exist_ok=True)
    return directory / name


def instance() -> str:
    """Return an id that outlives the process, so that a restarted gateway gets its open asks back."""
    if chosen := _read("INSTANCE"):
        return chosen
    path = state_file("instance")
    if not (path.exists() and path.read_text().strip()):
        path.write_text(f"{secrets.token_hex(4)}\n")
    return path.read_text().strip()
