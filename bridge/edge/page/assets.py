"""The page's HTML, scripts and styles. They hold no data, so anyone may have them."""

from pathlib import Path

from starlette.responses import Response

from .responses import HEADERS, failure

_FOLDER = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Assets:
    """Reads the files once, so that no request's path ever reaches the disk."""

    def __init__(self) -> None:
        files = (file for file in _FOLDER.rglob("*") if file.suffix in _TYPES)
        self._files = {file.relative_to(_FOLDER).as_posix(): file.read_bytes() for file in files}

    def response(self, name: str) -> Response:
        if name not in self._files:
            return failure(404, "not_found", "The page has no such file.")
        return Response(self._files[name], 200, HEADERS, _TYPES[Path(name).suffix])
