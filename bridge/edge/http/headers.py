"""Reading a request's headers on the path of every call, where Starlette's `Headers` is too slow."""

from starlette.types import Scope


def headers_of(scope: Scope) -> dict[bytes, bytes]:
    """Return the headers by their lower-case names. Of a repeated one, the first counts."""
    return dict(reversed(scope["headers"]))
