"""Keeping a bot's secrets out of what it sends, and changing nothing else.

Hermes' own redaction is made for logs: it also rewrites settings, code and phone numbers.
"""

import json
import re
import string
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .credentials import credential_spans, own_secrets, unfinished_key
from .unescaping import Unescaped

MASK = "***"

# A text that ends in these may yet grow into an issued key, or into an escape.
_WORD_CHARS = frozenset(string.ascii_letters + string.digits + "_-\\")


def _word_start(text: str, at: int) -> int:
    while at and text[at - 1] in _WORD_CHARS:
        at -= 1
    return at


class Masker:
    """Finds the keys and tokens among `variables` and, with `credentials`, anyone's that are unmistakable."""

    def __init__(self, variables: Mapping[str, str], *, credentials: bool) -> None:
        own = own_secrets(variables)
        self._own = own | {json.dumps(secret)[1:-1] for secret in own}
        self._credentials = credentials

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        yield from self._literal_spans(text)
        if "\\" in text:
            plain = Unescaped(text)
            for start, end in self._literal_spans(plain.text):
                yield plain.written_at(start), plain.written_at(end)

    def _literal_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for secret in self._own:
            yield from (found.span() for found in re.finditer(re.escape(secret), text))
        if self._credentials:
            yield from credential_spans(text)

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
        end = self._unfinished_secret(text)
        if "\\" in text:
            plain = Unescaped(text)
            end = min(end, plain.written_at(self._unfinished_secret(plain.text)))
        end = _word_start(text, end)
        for start, stop in sorted(self._spans(text), reverse=True):
            if start < end < stop:
                end = _word_start(text, start)
        return end

    def _unfinished_secret(self, text: str) -> int:
        """Return the first place where a secret may begin and go on past the text's end, or else that end."""
        end = unfinished_key(text) if self._credentials else len(text)
        for secret in self._own:
            starts = range(max(0, len(text) - len(secret) + 1), end)
            end = next((at for at in starts if text[at] == secret[0] and secret.startswith(text[at:])), end)
        return end
