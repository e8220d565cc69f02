"""Who is signed in to the page: the admin by its token, or whoever a pass in the cookie stands for."""

from starlette.requests import HTTPConnection
from starlette.responses import Response

from ...protocol.addresses import ADMIN
from ...relay.agents.passes import LINK_SECONDS, admin_pass, link_with, signature
from ...relay.relay import Relay
from ..http.auth import authenticate

COOKIE_SECONDS = 7 * 24 * 3600


def _now(relay: Relay) -> int:
    return relay.bus.clock.wall() // 1000


def link_for(admin_token: str, base_url: str, now: int) -> str:
    return link_with(base_url, admin_pass(admin_token, "link", now + LINK_SECONDS))


def sign_in_link(relay: Relay, base_url: str) -> str:
    """Return a link that opens the page as the admin, for the next hour."""
    return link_for(relay.directory.admin_token, base_url, _now(relay))


def _cookie_name(relay: Relay) -> str:
    """Cookies ignore ports, and two unrelated bridges on one host must not sign each other out."""
    return f"hermes_bridge_{signature(relay.directory.admin_token, 'name')[:6]}"


def signed_in(relay: Relay, request: HTTPConnection) -> str | None:
    """Return `$admin`, an agent's name, or None. An agent's own token does not open the page."""
    return ADMIN if authenticate(relay, request) == ADMIN else cookie_holder(relay, request)


def is_admin(relay: Relay, request: HTTPConnection) -> bool:
    return signed_in(relay, request) == ADMIN


def cookie_holder(relay: Relay, request: HTTPConnection) -> str | None:
    return relay.passes.holder("cookie", request.cookies.get(_cookie_name(relay), ""))


def set_cookie(relay: Relay, response: Response, name: str, *, secure: bool) -> None:
    value = relay.passes.make(name, "cookie", _now(relay) + COOKIE_SECONDS)
    response.set_cookie(
        _cookie_name(relay), value, max_age=COOKIE_SECONDS, httponly=True, samesite="strict", secure=secure
    )


def clear_cookie(relay: Relay, response: Response) -> None:
    response.delete_cookie(_cookie_name(relay), httponly=True, samesite="strict")
