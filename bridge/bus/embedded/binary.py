"""Finding the nats-server program."""

import os
import shutil
import subprocess
import sys

from ..errors import StartupError
from ..nats import versions

VARIABLE = "HERMES_BRIDGE_NATS_SERVER"
# Debian puts it in /usr/sbin, which is not on an ordinary user's PATH.
PLACES = ("/usr/sbin", "/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin")
INSTALL = "brew install nats-server" if sys.platform == "darwin" else "sudo apt-get install nats-server"


def find() -> str:
    """Return the program's path. Raises StartupError."""
    if named := os.environ.get(VARIABLE):
        if found := shutil.which(named):
            return found
        raise StartupError(
            f"{VARIABLE} names {named}, which is not a program. Install nats-server with `{INSTALL}`."
        )
    if found := shutil.which("nats-server", path=os.pathsep.join([*os.get_exec_path(), *PLACES])):
        return found
    raise StartupError(
        f"nats-server is not installed. Install it with `{INSTALL}`, or set nats.url to a server of your own."
    )


def version_of(program: str) -> versions.Version:
    """Return the program's version. Raises StartupError if it has none, or one too old."""
    try:
        printed = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=30).stdout
        version = versions.parse(printed)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise StartupError(f"{program} does not run as a nats-server: {error}.") from None
    if version < versions.OLDEST:
        raise StartupError(
            f"{program} is version {versions.spell(version)}; the bridge needs "
            f"{versions.spell(versions.OLDEST)} or later. Upgrade it, or name another in {VARIABLE}."
        )
    return version
