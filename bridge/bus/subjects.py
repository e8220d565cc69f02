"""Every subject, stream and bucket name, derived from the prefix."""

import re
from functools import lru_cache

from ..protocol.addresses import Address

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


class Subjects:
    """Request and conversation ids go into subjects as they are: callers pass only well-formed ones."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def store(self, kind: str) -> str:
        """Return the name of a stream or bucket, such as `HERMES_HISTORY`."""
        return f"{self.prefix}_{kind}".upper()

    def under(self, *tokens: str) -> str:
        """Return the subject made of the prefix and tokens that are already safe, or wildcards."""
        return ".".join((self.prefix, *tokens))

    def agent(self, address: Address) -> str:
        return f"{self.prefix}.agent.{escape(address.agent)}.{escape(address.instance or '')}"

    def inbox(self, name: str, request_id: str) -> str:
        return f"{self.prefix}.inbox.{escape(name)}.{request_id}"

    def heartbeat(self, name: str, request_id: str) -> str:
        return f"{self.prefix}.heartbeat.{escape(name)}.{request_id}"

    def event(self, topic: str) -> str:
        return self.under("event", *map(escape, topic.split(".")))

    def recv(self, name: str, link: str) -> str:
        return f"{self.prefix}.recv.{escape(name)}.{link}"

    def ask(self, request_id: str) -> str:
        return f"{self.prefix}.log.ask.{request_id}"

    def end(self, request_id: str) -> str:
        return f"{self.prefix}.log.end.{request_id}"
