"""What one of `doctor`'s checks returns."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The result of one check, and how to fix it if it did not pass."""

    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str | None = None
