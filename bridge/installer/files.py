"""Writes that leave the old content or the new, never a part."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

Tree = dict[Path, bytes]


def _adopt(path: Path, like: Path) -> None:
    """In a container the installer is often root and Hermes is not."""
    if hasattr(os, "chown"):
        owner = like.stat()
        with suppress(PermissionError):
            os.chown(path, owner.st_uid, owner.st_gid)


def make_directory(path: Path) -> None:
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir()
        _adopt(path, path.parent)


def write(path: Path, content: bytes, *, private: bool = False) -> bool:
    """Keep the file's owner, its mode unless `private`, and any link to it. Return whether it changed."""
    path = path.resolve()
    exists = path.exists()
    mode = stat.S_IMODE(path.stat().st_mode) if exists else 0o600
    wanted = mode & 0o700 if private else mode
    if exists and path.read_bytes() == content and mode == wanted:
        return False
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        _adopt(draft, path if exists else path.parent)
        draft.chmod(wanted)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True


def read_tree(root: Path) -> Tree:
    names = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {name: (root / name).read_bytes() for name in names if "__pycache__" not in name.parts}


def remove_tree(root: Path) -> bool:
    """Return whether it was there. Of a link, only the link goes."""
    if not os.path.lexists(root):
        return False
    if root.is_symlink():
        root.unlink()
    else:
        shutil.rmtree(root)
    return True


def write_tree(root: Path, tree: Tree) -> bool:
    """Replace a directory whole. Return whether it changed."""
    if read_tree(root) == tree:
        return False
    make_directory(root.parent)
    # Hermes looks for plugins two levels deep, so the draft lies deeper than that.
    stage = Path(tempfile.mkdtemp(dir=root.parent, prefix=".install-"))
    new, old = stage / "draft" / "new", stage / "draft" / "old"
    try:
        _adopt(stage, root.parent)
        for name, content in tree.items():
            make_directory((new / name).parent)
            (new / name).write_bytes(content)
            _adopt(new / name, stage)
        if os.path.lexists(root):
            root.rename(old)
        new.rename(root)
    finally:
        if os.path.lexists(old) and not root.exists():
            old.rename(root)
        shutil.rmtree(stage, ignore_errors=True)
    return True
