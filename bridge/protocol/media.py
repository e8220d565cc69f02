"""The media type of a file."""

import mimetypes
import re
from pathlib import PurePosixPath

UNKNOWN = "application/octet-stream"

_NAME = r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}"
_MEDIA_TYPE = re.compile(rf"{_NAME}/{_NAME}")


def check_media_type(text: str) -> str:
    """Return `type/subtype` in lower case and without parameters. Raises ValueError."""
    media_type = text.partition(";")[0].strip().lower()
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise ValueError("a media type is like text/csv")
    return media_type


def guess_media_type(name: str) -> str:
    media_type, compression = mimetypes.guess_type(f"file{PurePosixPath(name).suffix}")
    return UNKNOWN if compression or not media_type else media_type
