"""Where an agent's A2A server is."""

from typing import NamedTuple
from urllib.parse import quote, unquote

from starlette.requests import HTTPConnection

from ...protocol.addresses import Address

PREFIX = "/a2a/"
CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")


class Endpoint(NamedTuple):
    """One agent's server, as a request names it. The agent may not exist."""

    bridge_url: str
    to: str  # a name, or name@instance

    @property
    def agent(self) -> str:
        return Address.parse(self.to).agent

    @property
    def url(self) -> str:
        """Without the last slash, the JavaScript client would look for the card one level up."""
        return f"{self.bridge_url}{PREFIX}{quote(self.to, safe='@')}/"

    def file_url(self, file_id: str) -> str:
        return f"{self.bridge_url}/files/{file_id}"


def locate(request: HTTPConnection, public_url: str | None) -> tuple[Endpoint, str]:
    """Return the request's endpoint, and its path below that. A name may hold an escaped slash."""
    to, _, path = request.scope["raw_path"].decode("latin-1").removeprefix(PREFIX).partition("/")
    bridge_url = (public_url or str(request.base_url)).rstrip("/")
    return Endpoint(bridge_url, unquote(to)), "/" + unquote(path).strip("/")
