"""Where on our origin the peer may be called, and in which dialect. Its card is a hint, and often wrong."""

import ipaddress
import re
from typing import NamedTuple

import httpx

from ...protocol.addresses import is_loopback
from .card import BadCard, Card, Interface, path_of
from .http import Origin, is_same_origin

JSONRPC, REST = "JSONRPC", "HTTP+JSON"
_BINDINGS = {"JSONRPC": JSONRPC, "JSON-RPC": JSONRPC, REST: REST, "HTTP_JSON": REST, "REST": REST}
_VERSIONS = ("1.0", "0.3")


class Route(NamedTuple):
    """One way to call the peer."""

    url: httpx.URL
    binding: str
    version: str
    claimed: Interface  # what the card says of it

    def own_url(self, url: httpx.URL) -> httpx.URL | None:
        """Return where on our origin a URL of the peer's is. It may name itself as it does in its card."""
        if is_same_origin(url, self.url):
            return url
        if not is_same_origin(url, self.claimed.url):
            return None
        ours, its = (path_of(each).rstrip("/") for each in (self.url, self.claimed.url))
        prefix = ours.removesuffix(its) if ours.endswith(its) else ""
        return self.url.copy_with(raw_path=prefix.encode() + url.raw_path)


def declared(origin: Origin, card: Card) -> list[Route]:
    """Return the routes in the dialects that the card names, the likeliest first. Raises BadCard."""
    bound = [each for each in card.interfaces if each.binding in _BINDINGS]
    if not bound:
        offered = origin.quote(", ".join(sorted({each.binding for each in card.interfaces})), 200)
        raise BadCard(f"The agent card offers only {offered}. `run` speaks JSONRPC and HTTP+JSON.")
    spoken = [each for each in bound if not re.match(r"v?0\.[01]\b", each.version)]
    if not spoken:
        version = origin.quote(bound[0].version, 50)
        raise BadCard(f"The agent card offers A2A {version}. `run` speaks 0.2, 0.3 and 1.0.")
    spoken.sort(key=lambda each: (not is_same_origin(each.url, origin.url), _version(each) != "1.0"))
    routes = [
        Route(origin.at(path, each.url.query), _BINDINGS[each.binding], _version(each), each)
        for each in spoken
        for path in _paths(each.url, origin.url, card.base)
    ]
    if not routes:
        raise BadCard(points_elsewhere(origin, spoken[0]))
    return _distinct(routes)


def guessed(routes: list[Route]) -> list[Route]:
    """Return the other dialects at the same addresses. The SDKs' defaults put any of them in any card."""
    others = [
        route._replace(binding=binding, version=version)
        for route in routes
        for binding in (JSONRPC, REST)
        for version in _VERSIONS
    ]
    return _distinct([*routes, *others])[len(routes) :]


def points_elsewhere(origin: Origin, interface: Interface) -> str:
    return (
        f"The agent card points to {origin.quote_url(interface.url)}, which is not on the origin given to "
        "--a2a. If that is the right agent, give --a2a a URL on that origin."
    )


def _distinct(routes: list[Route]) -> list[Route]:
    first: dict[tuple[httpx.URL, str, str], Route] = {}
    for route in routes:
        first.setdefault((route.url, route.binding, route.version), route)
    return list(first.values())


def _version(interface: Interface) -> str:
    """0.3 only added to 0.2."""
    return "0.3" if re.match(r"v?0\.", interface.version) else "1.0"


def _paths(claimed: httpx.URL, ours: httpx.URL, base: str | None) -> list[str]:
    """A peer behind a proxy knows neither its public name nor the prefix that the proxy strips."""
    path = path_of(claimed)
    names_this_server = claimed.host == ours.host or _means_itself(claimed.host)
    if base is None:
        return [path] if names_this_server else []
    if f"{path}/".startswith(f"{base}/"):
        return [path, base or "/"]
    if is_same_origin(claimed, ours):
        return [path, base + path, base]
    # On another port it is behind a proxy, where a path outside its prefix may be another agent's.
    return [base + path, base, *([path] if names_this_server and claimed.port == ours.port else [])]


def _means_itself(host: str) -> bool:
    try:
        return is_loopback(host) or ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False
