"""Who may act as the admin over HTTP: the token itself, or a pass that was signed with it.

A pass is an expiry time and an HMAC of it, carried in a sign-in link or a cookie. Nothing is stored: every
bridge can check a pass, and changing the admin token revokes them all.
"""

import hmac
from typing import Literal

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ...protocol.addresses import ADMIN
from ...relay.relay import Relay
from ..http.auth import authenticate

LINK_SECONDS = 3600
COOKIE_SECONDS = 7 * 24 * 3600

Use = Literal["link", "cookie"]


def _signature(admin_token: str, text: str) -> str:
    return hmac.new(admin_token.encode(), text.encode(errors="replace"), "sha256").hexdigest()[:32]


def _pass(admin_token: str, use: Use, expiry: int) -> str:
    return f"{expiry}.{_signature(admin_token, f'{use} {expiry}')}"


def _now(relay: Relay) -> int:
    return relay.bus.clock.wall() // 1000


def is_valid(relay: Relay, use: Use, presented: str) -> bool:
    expiry, _, signature = presented.partition(".")
    expected = _signature(relay.directory.admin_token, f"{use} {expiry}")
    signed = hmac.compare_digest(signature.encode(errors="replace"), expected.encode())
    return signed and int(expiry) > _now(relay)


def link_for(admin_token: str, base_url: str, now: int) -> str:
    """The pass is in the fragment, which a browser sends to no server and so to no log."""
    return f"{base_url.rstrip('/')}/ui#pass={_pass(admin_token, 'link', now + LINK_SECONDS)}"


def sign_in_link(relay: Relay, base_url: str) -> str:
    """Return a link that opens the page as the admin, for the next hour."""
    return link_for(relay.directory.admin_token, base_url, _now(relay))


def _cookie_name(relay: Relay) -> str:
    """Cookies ignore ports, and two unrelated bridges on one host must not sign each other out."""
    return f"hermes_bridge_{_signature(relay.directory.admin_token, 'name')[:6]}"


def is_admin(relay: Relay, request: HTTPConnection) -> bool:
    """Say whether the request has the admin token as its bearer, or the cookie of a sign-in."""
    return authenticate(relay, request) == ADMIN or has_cookie(relay, request)


def has_cookie(relay: Relay, request: HTTPConnection) -> bool:
    return is_valid(relay, "cookie", request.cookies.get(_cookie_name(relay), ""))


def set_cookie(relay: Relay, response: Response, *, secure: bool) -> None:
    value = _pass(relay.directory.admin_token, "cookie", _now(relay) + COOKIE_SECONDS)
    response.set_cookie(
        _cookie_name(relay), value, max_age=COOKIE_SECONDS, httponly=True, samesite="strict", secure=secure
    )


def clear_cookie(relay: Relay, response: Response) -> None:
    response.delete_cookie(_cookie_name(relay), httponly=True, samesite="strict")
