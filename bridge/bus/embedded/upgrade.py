"""Letting a history stream of the first release be erased from.

That release made it with `deny_delete`, which no call of the server lifts. So while the server is stopped,
the setting is changed in the stream's `meta.inf`, and the checksum in `meta.sum` with it.
"""

import hashlib
from pathlib import Path

from .datadir import DataDir
from .highwayhash import highwayhash

_DENIED, _ALLOWED = b'"deny_delete":true', b'"deny_delete":false'


def allow_deletes(store: Path, stream: str) -> None:
    """A crash between the two writes is mended by the next call. Raises OSError.

    Files whose checksum is not the expected one, as in another format, are left alone.
    """
    key = hashlib.sha256(stream.encode()).digest()
    for folder in store.glob(f"*/streams/{stream}"):
        try:
            settings, checksum = (folder / "meta.inf").read_bytes(), (folder / "meta.sum").read_text()
        except FileNotFoundError:
            continue
        if checksum == highwayhash(key, settings.replace(_ALLOWED, _DENIED)).hex():
            allowed, files = settings.replace(_DENIED, _ALLOWED), DataDir(folder)
            files.write("meta.inf", allowed.decode())
            files.write("meta.sum", highwayhash(key, allowed).hex())
