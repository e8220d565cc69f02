"""The token on an HTTP request."""

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse


def bearer(connection: HTTPConnection) -> str | None:
    """Return the token; None if there is no Authorization header, and "" if it is of another kind."""
    header = connection.headers.get("authorization")
    if header is None:
        return None
    scheme, _, token = header.encode("latin-1").decode(errors="replace").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def unauthorized() -> JSONResponse:
    return JSONResponse({"error": "unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
