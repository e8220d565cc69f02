"""Keeping a bot's secrets out of what it sends, and changing nothing else.

Hermes' own redaction is made for logs: it also rewrites settings, code and phone numbers.
"""

import json
import os
import re
import string
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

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
# What people put where a local model server wants no key.
_NO_KEY = ("lm-studio", "not-needed", "no-key-required", "sk-no-key-required")
_URL_WITH_TOKEN = re.compile(r"://.+[/=][\w%-]{20,}+(?:/?$|[?&])")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^@\s]+)@")

_GAP = r"(?:\s|\\[rn])"  # a line break, also as JSON writes one
_ARMOUR = r"-----{} [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----"
_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment):"
_PRIVATE_KEY = (
    rf"{_ARMOUR.format('BEGIN')}(?:{_GAP}++{_HEADER} [^\n\\]*+)*+"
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
# The end of a text that may yet grow into an issued key, or into a private key or more of one.
_WORD_CHARS = string.ascii_letters + string.digits + "_-\\"
_OPEN_PRIVATE_KEY = re.compile(rf"-----BEGIN (?:{_HEADER}[^\n\\]*+|[A-Za-z0-9+/=\s\\-])*+\Z", re.ASCII)


def _could_be_ordinary(value: str, *, is_password: bool) -> bool:
    """A short word or number, or a file's path, would be masked wherever it is merely mentioned."""
    if value in _NO_KEY or value.startswith("~/") or (os.path.isabs(value) and os.path.exists(value)):
        return True
    is_word = value.isalpha() or value.isdecimal()
    return len(value) < (8 if not is_word else 9 if is_password else 12)


def _secrets(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        candidates = []
        if _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name):
            candidates = [value, *(value.split(",") if name.upper().endswith("S") else ())]
        elif "WEBHOOK" in name.upper() and _URL_WITH_TOKEN.search(value):
            candidates = [value]
        for secret in map(str.strip, candidates):
            if not _could_be_ordinary(secret, is_password="PASS" in name.upper()):
                yield secret
        yield from (
            one for one in _URL_PASSWORD.findall(value) if not _could_be_ordinary(one, is_password=True)
        )


class Masker:
    """Finds the keys and tokens among `variables` and, with `credentials`, anyone's that are unmistakable."""

    def __init__(self, variables: Mapping[str, str], *, credentials: bool) -> None:
        own = set(_secrets(variables))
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

    def rejoin(self, text: str, cuts: Iterable[str]) -> str:
        """Take out the line break after each of these texts, where it splits a secret and would hide it."""
        for cut in cuts:
            joined = text.replace(f"{cut}\n", cut, 1)
            if len(self.mask(joined)[0]) < len(self.mask(text)[0]) - 1:
                text = joined
        return text

    def mask_json(self, value: Any) -> tuple[Any, int]:
        """As `mask`, for the keys, strings and numbers of a JSON value. A masked number becomes a string."""
        if isinstance(value, list):
            items = [self.mask_json(item) for item in value]
            return [item for item, _ in items], sum(count for _, count in items)
        if not isinstance(value, dict):
            text, count = self.mask(str(value))
            return (text if count else value), count
        masked, total = {}, 0
        for key, item in value.items():
            (key, in_key), (item, in_item) = self.mask(key), self.mask_json(item)
            while in_key and (key in masked or key in value):  # or one entry would replace another
                key += "*"
            masked[key] = item
            total += in_key + in_item
        return masked, total

    def settled(self, text: str) -> int:
        """Return how much of an unfinished text is masked the same way whatever follows, in whole words."""
        end = len(text.rstrip(_WORD_CHARS))
        if end == 0:
            return 0
        for secret in self._own:
            starts = range(max(0, len(text) - len(secret) + 1), end)
            end = next((at for at in starts if text[at] == secret[0] and secret.startswith(text[at:])), end)
        if self._credentials and (key := _OPEN_PRIVATE_KEY.search(text)):
            end = min(end, key.start())
        end = len(text[:end].rstrip(_WORD_CHARS))
        for start, stop in sorted(self._spans(text), reverse=True):
            if start < end < stop:
                end = len(text[:start].rstrip(_WORD_CHARS))
        return end
