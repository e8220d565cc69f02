"""Programs from the system's package manager. Those from apt are unpacked, not installed.

Unpacking needs no root, and starts no service on the contributor's machine.
"""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
BIN = TOOLS / "bin"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class NoSource(Exception):
    """This system's package manager does not offer the tool."""


def run(*command: object, cwd: Path = ROOT) -> str:
    """Return the command's output, which is shown only if it fails."""
    words = list(map(str, command))
    done = subprocess.run(words, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stdout}{done.stderr}Set-up failed at: {shlex.join(words)}")
    return done.stdout


def find(program: str) -> str | None:
    return shutil.which(program, path=os.pathsep.join([str(BIN), os.environ["PATH"], "/usr/sbin"]))


def link(target: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    place.symlink_to(target)


def brew(formula: str) -> Path:
    """Install with Homebrew, and return the formula's prefix."""
    if not find("brew"):
        raise NoSource("this system has neither apt nor Homebrew")
    run("brew", "install", formula)
    return Path(run("brew", "--prefix", formula).strip())


def apt(suite: str | None = None) -> list[str]:
    """Return apt-get with package lists of its own, for this system's release or a Debian `suite`."""
    if not find("apt-get"):
        raise NoSource("this system has no apt")
    state = TOOLS / "apt" / (suite or "system")
    for folder in ("lists/partial", "cache/archives/partial", "sources"):
        (state / folder).mkdir(parents=True, exist_ok=True)
    options = [f"Dir::State::Lists={state}/lists", f"Dir::Cache={state}/cache", "Debug::NoLocking=1"]
    if suite:
        (state / "sources/debian.list").write_text(f"deb [signed-by={KEYRING}] {_mirror()} {suite} main\n")
        options += ["Dir::Etc::SourceList=/dev/null", f"Dir::Etc::SourceParts={state}/sources"]
    command = ["apt-get", "-qq", *(f"-o{option}" for option in options)]
    # One unreachable third-party source fails the update; the download tells whether that matters.
    subprocess.run([*command, "update"], stdout=subprocess.DEVNULL)
    return command


def _mirror() -> str:
    release = platform.freedesktop_os_release()
    if release["ID"] == "debian":
        targets = run("apt-get", "indextargets", "--no-release-info", "--format=$(RELEASE) $(REPO_URI)")
        for suite, uri in map(str.split, targets.splitlines()):
            if suite in (release.get("VERSION_CODENAME"), "stable", "testing", "unstable", "sid"):
                return uri
    raise NoSource("apt names no Debian mirror here")


def unpack(package: str, suite: str | None = None) -> Path:
    """Unpack a package and return its tree. One of this system's comes with what it needs and lacks."""
    command = apt(suite)
    packages = [package]
    if not suite:
        plan = run(*command, "install", "--simulate", "--reinstall", "--no-install-recommends", package)
        packages = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
    tree = TOOLS / "unpacked" / f"{package}-{suite or 'system'}"
    tree.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as downloads:
        run(*command, "download", *packages, cwd=Path(downloads))
        for archive in Path(downloads).iterdir():
            run("dpkg", "-x", archive, tree)
    return tree


def wrap(program: Path, tree: Path, place: Path) -> None:
    """Write a script at `place` that runs an unpacked program with the libraries unpacked beside it."""
    folders = ("usr/lib/*-linux-*", "lib/*-linux-*", "usr/lib/*-linux-*/systemd")
    libraries = os.pathsep.join(str(path) for folder in folders for path in tree.glob(folder))
    setting = f"export LD_LIBRARY_PATH={shlex.quote(libraries)}\n" if libraries else ""
    place.parent.mkdir(parents=True, exist_ok=True)
    place.write_text(f'#!/bin/sh\n{setting}exec {shlex.quote(str(program))} "$@"\n')
    place.chmod(0o755)
