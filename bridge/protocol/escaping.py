"""How any text becomes one token of a NATS subject."""

import re
from functools import lru_cache

_UNSAFE = re.compile(rb"[^A-Za-z0-9_-]")
_ESCAPED = re.compile(rb"=([0-9A-F]{2})")


@lru_cache(maxsize=4096)
def escape(text: str) -> str:
    """Return `text` as one subject token: bytes outside `A-Za-z0-9_-` are written `=XX`."""
    if not text:
        raise ValueError("a subject token cannot be empty")
    return _UNSAFE.sub(lambda found: b"=%02X" % found[0][0], text.encode()).decode()


def unescape(token: str) -> str:
    """Undo `escape`. Raises ValueError for a token that `escape` would not have written."""
    text = _ESCAPED.sub(lambda found: bytes([int(found[1], 16)]), token.encode()).decode()
    if escape(text) != token:
        raise ValueError(f"{token!r} is not an escaped subject token")
    return text
