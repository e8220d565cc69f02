"""The rules for single values. No message repeats a value that may be secret."""

import re
from urllib.parse import urlsplit

# A NATS bot sends its name and token in one protocol line of at most 4 KiB.
MAX_TOKEN_LENGTH = 2048

_PLACEHOLDER = re.compile(
    r"change[-_ ]?(me|this|it)|replace[-_ ]?(me|this|with)|placeholder|\bexample\b|^your[-_ ]|^<.*>$"
    r"|^(token|secret|password|test|todo|x+|\.+)[-_ ]?\d?$",
    re.IGNORECASE,
)


def check_token(token: str) -> str:
    if not token.strip():
        raise ValueError("a token cannot be empty")
    if token != token.strip():
        raise ValueError("a token cannot start or end with a space or a line break")
    if not (token.isascii() and token.isprintable()):
        raise ValueError("a token travels in an HTTP header, so it can hold only printable ASCII")
    if len(token) > MAX_TOKEN_LENGTH:
        raise ValueError(f"a token is at most {MAX_TOKEN_LENGTH} characters")
    return token


def is_placeholder(token: str) -> bool:
    return _PLACEHOLDER.search(token) is not None


def split_endpoint(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not found or int(found[3]) > 65535:
        raise ValueError("expected host:port, such as 127.0.0.1:8788 or '[::1]:8788'")
    return found[1] or found[2], int(found[3])


def check_endpoint(text: str) -> str:
    split_endpoint(text)
    return text


def check_nats_url(text: str) -> str:
    """Return the comma-separated URLs, each with its scheme and with no space around it."""
    urls = [url if "://" in url else f"nats://{url}" for url in map(str.strip, text.split(",")) if url]
    try:
        sound = all(
            url.scheme in ("nats", "tls", "ws", "wss") and url.hostname and url.port != 0
            for url in map(urlsplit, urls)
        )
    except ValueError:
        sound = False
    if not urls or not sound:
        raise ValueError("expected nats://host:port or tls://host:port, comma-separated for a cluster")
    return ",".join(urls)
