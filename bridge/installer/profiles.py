"""Finding the Hermes home, and so the profile, that a command is meant for."""

import os
import re
from pathlib import Path

from .errors import InstallError

DEFAULT = "default"

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


def is_home(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in ("config.yaml", ".env"))


def name_of(home: Path) -> str:
    return home.name if home.parent.name == "profiles" else DEFAULT


def root_of(home: Path) -> Path:
    """Return the default profile's home, which holds the others."""
    return home.parent.parent if home.parent.name == "profiles" else home


def siblings(home: Path) -> list[Path]:
    root = root_of(home)
    return [other for other in (root, *sorted(root.glob("profiles/*/"))) if other != home]


def active(root: Path) -> str:
    """Return the profile that `hermes profile use` chose."""
    path = root / "active_profile"
    try:
        return path.read_text(encoding="utf-8-sig").strip() or DEFAULT
    except (OSError, UnicodeDecodeError):  # Hermes too then takes the default
        return DEFAULT


def home_of(root: Path, profile: str) -> Path:
    """Raises InstallError if there is no such profile."""
    name = profile.strip().lower()
    if name == DEFAULT:
        return root
    if not (_NAME.fullmatch(name) and (root / "profiles" / name).is_dir()):
        known = ", ".join([DEFAULT, *map(name_of, siblings(root))])
        raise InstallError(f"Hermes has no profile {profile!r} in {root}. Give --profile one of: {known}.")
    return root / "profiles" / name
