"""Saved logins: one private file for each agent and bridge."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from ..protocol.addresses import fold
from ..protocol.errors import explain
from ..protocol.ids import digest

_MAX_FILE_BYTES = 64 * 1024

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class LoginError(Exception):
    """No single saved login could be read."""


class Login(BaseModel):
    """Where a bridge is, and the token to show it."""

    model_config = ConfigDict(frozen=True)

    url: str
    token: str = Field(repr=False)
    insecure: bool = False
    ca: str | None = None

    def variables(self) -> dict[str, str]:
        """Return the environment in which another command has this login."""
        ca = {"HERMES_BRIDGE_CA": os.path.abspath(os.path.expanduser(self.ca))} if self.ca else {}
        return ca | {
            "HERMES_BRIDGE_URL": self.url,
            "HERMES_BRIDGE_TOKEN": self.token,
            "HERMES_BRIDGE_INSECURE": "1" if self.insecure else "",
        }


class SavedLogin(Login):
    """A login's file."""

    v: Literal[1] = 1
    name: Text
    url: Text
    token: Text = Field(repr=False)

    @property
    def path(self) -> Path:
        """The digest tells apart the names and addresses that have the same readable part."""
        readable = re.sub(r"[^a-z0-9_]+", "-", fold(self.name)).strip("-")[:40] or "agent"
        return directory() / f"{readable}.{digest(fold(self.name), self.url)[:8]}.json"

    def __str__(self) -> str:
        url = urlsplit(self.url)
        return f"{self.name} at {url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def config_home() -> Path:
    """The XDG specification has a relative path ignored."""
    named = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return named if named.is_absolute() else Path(os.path.expanduser("~/.config"))


def directory() -> Path:
    return config_home() / "hermes-bridge" / "logins"


def read_all() -> tuple[list[SavedLogin], list[str]]:
    """Return the logins, and a sentence about each file that holds none."""
    logins, problems = [], []
    try:
        names = sorted(os.listdir(directory()))
    except (FileNotFoundError, NotADirectoryError):
        names = []
    except OSError as error:
        return [], [f"Cannot read {directory()}: {error.strerror}."]
    for name in names:
        if name.endswith(".json") and not name.startswith("."):
            try:
                logins.append(_read(directory() / name))
            except LoginError as error:
                problems.append(str(error))
    return logins, problems


def _read(path: Path) -> SavedLogin:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            problem = "it is too large to be one"
        else:
            return SavedLogin.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        problem = str(error.strerror).lower()
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text"
    except ValidationError as error:
        problem = explain(error)
    raise LoginError(f"Cannot use the login in {path}: {problem}. Correct the file, or delete it.")
