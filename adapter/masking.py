"""Keeping a bot's secrets out of what it sends, and changing nothing else.

Hermes' own redaction is made for logs: it also rewrites settings, code and phone numbers.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping

MASK = "***"

_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|(?<![A-Z])(?:PASS|PAT|PW))S?(?![A-Z])"
    r"|(?:_AUTH|_DSN|WEBHOOK)$",
    re.IGNORECASE,
)
# These only say something about a secret, or are meant to be shown.
_HARMLESS_NAME = re.compile(
    r"_(?:ID|PATH|FILE|DIR|URL|URI|ENDPOINT|HOST|NAME|USER|TYPE|MODE|ENV|HEADER|PREFIX|COMMAND|STORE)$"
    r"|PUBLIC|PUBLISHABLE|^HERMES_SESSION_",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@\s]+)@")

_GAP = r"(?:\s|\\[rn])"  # a line break, also as JSON writes one
_ARMOUR = r"-----{} [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = (
    rf"{_ARMOUR.format('BEGIN')}(?:{_GAP}++(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*+)*+"
    rf"(?:{_GAP}++[A-Za-z0-9+/=]{{40,}}+)++"
    rf"(?:(?:{_GAP}++[A-Za-z0-9+/=]++){{0,2}}{_GAP}*+{_ARMOUR.format('END')})?"
)
# Only keys that their issuer marks with a prefix, at their full length.
_ISSUED = (
    r"sk-(?:ant|proj|or|svcacct|admin)-[\w-]{40,}",
    r"sk-[A-Za-z0-9]{32,}",
    r"[sr]k_live_[A-Za-z0-9]{24,}",
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_\w{60,}",
    r"glpat-[\w-]{20,}",
    r"xox[abprs]-\d+-[A-Za-z0-9-]{20,}",
    r"AIza[\w-]{35}",
    r"(?:hf|npm|gsk)_[A-Za-z0-9]{34,}",
    r"xai-[A-Za-z0-9]{60,}",
)
_CREDENTIAL = re.compile(rf"{_PRIVATE_KEY}|(?:(?<![\w-])|(?<=\\[nrt]))(?:{'|'.join(_ISSUED)})", re.ASCII)
# A placeholder such as `ghp_xxxx…` has few distinct characters.
_DISTINCT_CHARS = 7


def _could_be_ordinary(value: str) -> bool:
    """A short word or number, or a file's path, would be masked wherever it is merely mentioned."""
    if value.startswith("~/") or (os.path.isabs(value) and os.path.exists(value)):
        return True
    return len(value) < (12 if value.isalpha() or value.isdecimal() else 8)


def _secrets(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        yield from _URL_PASSWORD.findall(value)
        if _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name):
            yield value.strip()
            if name.upper().endswith("S"):
                yield from (part.strip() for part in value.split(","))


class Masker:
    """Finds the keys and tokens among `variables` and, with `credentials`, anyone's that are unmistakable."""

    def __init__(self, variables: Mapping[str, str], *, credentials: bool) -> None:
        own = {secret for secret in _secrets(variables) if not _could_be_ordinary(secret)}
        self._own = own | {json.dumps(secret)[1:-1] for secret in own}
        self._credentials = credentials

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for secret in self._own:
            yield from (found.span() for found in re.finditer(re.escape(secret), text))
        if self._credentials:
            for found in _CREDENTIAL.finditer(text):
                if len(set(found[0])) >= _DISTINCT_CHARS:
                    yield found.span()

    def finds(self, text: str) -> bool:
        return any(self._spans(text))

    def mask(self, text: str) -> tuple[str, int]:
        """Return the text with each secret replaced, and how many there were."""
        kept, at = [], 0
        for start, end in sorted(self._spans(text)):
            if start >= at:
                kept.append(text[at:start])
            at = max(at, end)
        return MASK.join([*kept, text[at:]]), len(kept)
