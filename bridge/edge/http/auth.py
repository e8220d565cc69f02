"""The token on an HTTP request."""

from collections.abc import Callable

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse

from ...relay.callers import Caller
from ...relay.relay import Relay
from .headers import headers_of

# How a door learns who is calling: by the token, or on the web page by the cookie.
Identify = Callable[[Request], Caller | None]


def bearer(connection: HTTPConnection) -> str | None:
    """Return the token; None if there is no Authorization header, and "" if it is of another kind."""
    header = headers_of(connection.scope).get(b"authorization")
    if header is None:
        return None
    scheme, _, token = header.decode(errors="replace").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def address_of(connection: HTTPConnection) -> str:
    """Behind a trusted proxy this is what X-Forwarded-For says, which may be any text."""
    client = connection.scope.get("client")
    return str(client[0])[:64] if client else "an unknown address"


def authenticate(relay: Relay, connection: HTTPConnection) -> str | None:
    """Return the owner of the bearer token. A wrong token is counted and logged."""
    return relay.authenticator.owner(bearer(connection), address_of(connection))


def token_holder(relay: Relay, request: Request) -> Caller | None:
    name = authenticate(relay, request)
    return Caller(name=name, token=bearer(request)) if name else None


def unauthorized() -> JSONResponse:
    return JSONResponse({"error": "unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
