"""Finding a Hermes home, and the changes that it needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import files
from .access import Access
from .document import Document
from .envfile import with_variables
from .errors import InstallError

NAME = "hermes-bridge"
DOCKER_HOME = Path("/opt/data")

_PACKAGE = Path(__file__).parent.parent


def _is_home(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in ("config.yaml", ".env"))


def find_home(chosen: str | None) -> Path:
    if chosen == "":  # as from an unset shell variable: the default home could be another bot's
        raise InstallError("--data-dir is empty. Name this bot's Hermes home.")
    named = chosen or os.environ.get("HERMES_HOME", "").strip()
    return Path(named or (DOCKER_HOME if _is_home(DOCKER_HOME) else "~/.hermes")).expanduser().absolute()


def _plugin() -> files.Tree:
    # A wheel has the plugin inside the package; a checkout has it beside.
    adapter = next(path for path in (_PACKAGE / "adapter", _PACKAGE.parent / "adapter") if path.is_dir())
    tree = files.read_tree(adapter)
    for part in ("protocol", "client"):
        tree |= {part / name: content for name, content in files.read_tree(_PACKAGE / part).items()}
    return tree


def _names(config: Document, key: str) -> list[object]:
    names = config.get("plugins", key)
    if not isinstance(names, list | None):
        raise InstallError(f"plugins.{key} is not a list. Write it as `{key}: [name, …]`")
    return names or []


def _enable(config: Document) -> Iterator[str]:
    if NAME not in _names(config, "enabled"):
        config.append(("plugins", "enabled"), NAME)
        yield f"Added {NAME} to plugins.enabled in config.yaml."
    if NAME in _names(config, "disabled"):
        while NAME in _names(config, "disabled"):
            config.remove(("plugins", "disabled"), NAME)
        yield f"Took {NAME} out of plugins.disabled in config.yaml."
    if config.get("mcp_servers", NAME) and config.get("mcp_servers", NAME, "enabled") is not False:
        config.put(("mcp_servers", NAME, "enabled"), False)
        yield f"Switched off mcp_servers.{NAME} in config.yaml: the plugin brings those tools itself."


@contextmanager
def _editing(path: Path) -> Iterator[bytes]:
    try:
        yield path.read_bytes() if path.exists() else b""
    except UnicodeDecodeError:
        raise InstallError(f"Cannot edit {path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InstallError(f"Cannot read {path}: {error.strerror}.") from None
    except InstallError as error:
        raise InstallError(f"Cannot edit {path}: {error}.") from None


class Plan:
    """Everything is worked out before anything is written, so a file that cannot be edited stops it all."""

    def __init__(self, home: Path, access: Access) -> None:
        self.home = home
        self.is_new = not _is_home(home)
        with _editing(home / "config.yaml") as content:
            config = Document(content.decode())
            self._config_changes = list(_enable(config))
            self._config = config.text.encode()
        with _editing(home / ".env") as content:
            text = with_variables(content.decode(errors="surrogateescape"), access.variables())
            self._env = text.encode(errors="surrogateescape")
        self._variables = list(access.variables())

    def apply(self) -> Iterator[str]:
        """Yield a sentence for each change. The config goes last, since it is what turns the plugin on."""
        plugin = self.home / "plugins" / NAME
        try:
            replaced = plugin.exists()
            if files.write_tree(plugin, _plugin()):
                yield f"{'Replaced' if replaced else 'Put'} the plugin in {plugin}."
            if files.write(self.home / ".env", self._env, private=True):
                yield f"Set {', '.join(self._variables)} in .env, which only its owner can read."
            if files.write(self.home / "config.yaml", self._config):
                yield from self._config_changes
        except OSError as error:
            path = error.filename2 or error.filename or self.home
            raise InstallError(
                f"Cannot write {path}: {error.strerror}. It is safe to run this again."
            ) from None
