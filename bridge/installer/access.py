"""How the plugin will reach the bridge."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from ..client import Stopped, connect
from ..client.transports import Endpoint
from ..protocol.addresses import Address, is_loopback
from .errors import InstallError

_SCHEMES = {"wss": "wss", "ws": "ws", "https": "wss", "http": "ws"}
_PATH = "/bridge/connect"


@dataclass(frozen=True, kw_only=True)
class Access:
    url: str
    token: str = field(repr=False)
    insecure: bool

    @classmethod
    def parse(cls, url: str, token: str, *, insecure: bool) -> Self:
        """Take the WebSocket's URL or the bridge's base URL. Raises InstallError."""
        if not (token := token.strip()):
            raise InstallError("--token is empty. Give this bot's token from the bridge's config.yaml.")
        if not re.fullmatch(r"[ -~]+", token):
            raise InstallError("The token must be printable ASCII, since Hermes drops other characters.")
        try:
            parts = urlsplit(url.strip())
            if parts.scheme not in _SCHEMES or not parts.hostname:
                raise ValueError(f"It should look like wss://bridge.example.com{_PATH}.")
            path = parts.path.rstrip("/").removesuffix(_PATH) + _PATH
            parts = parts._replace(scheme=_SCHEMES[parts.scheme], path=path, fragment="")
            endpoint = Endpoint(url=parts.geturl(), token=token, insecure=True)
        except ValueError as error:
            raise InstallError(f"--relay-url is not usable. {error}") from None
        exposed = parts.scheme == "ws" and not is_loopback(parts.hostname or "")
        if exposed and not insecure:
            raise InstallError(
                f"{endpoint} would send the token unencrypted. "
                "Use wss://, or pass --insecure if you trust the network."
            )
        return cls(url=endpoint.url, token=token, insecure=exposed)

    def variables(self) -> dict[str, str]:
        variables = {"HERMES_BRIDGE_TOKEN": self.token, "HERMES_BRIDGE_RELAY_URL": self.url}
        return variables | ({"HERMES_BRIDGE_INSECURE": "true"} if self.insecure else {})

    async def agent(self) -> str:
        """Return whose token this is, disturbing no running bot. Raises Unreachable or InstallError."""
        try:
            async with connect(self.url, token=self.token, insecure=self.insecure, capacity=0) as client:
                return Address.parse(client.address).agent
        except Stopped as error:
            raise InstallError(f"{error.message} Compare it with the bridge's config.yaml.") from None
