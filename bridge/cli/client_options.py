"""Options shared by the commands that talk to a running bridge, and the client that they describe."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar, Unpack
from urllib.parse import urlsplit

import click

from ..client import Client, Unreachable
from ..client.causes import REFUSED
from ..client.client import Options
from ..client.transports import SCHEMES
from ..client.trust import trusting

_WEBSOCKET = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}
_CONNECT_PATH = "/bridge/connect"
_CA = "hermes_bridge.ca"

Command = TypeVar("Command", bound=Callable[..., Any])

_url_option = click.option(
    "--url",
    default="http://127.0.0.1:8787",
    envvar="HERMES_BRIDGE_URL",
    show_default=True,
    show_envvar=True,
    help="The bridge's base URL, or any ACP URL.",
)

_ca_option = click.option(
    "--ca",
    metavar="FILE",
    envvar="HERMES_BRIDGE_CA",
    show_envvar=True,
    expose_value=False,
    callback=lambda context, _, path: context.meta.update({_CA: path}),
    help="Also trust the certificate authorities in this PEM file.",
)


def url_option(command: Command) -> Command:
    """`--url`, and with it `--ca`, which `new_client` applies."""
    return _url_option(_ca_option(command))


def chosen_ca() -> str | None:
    """Return the running command's `--ca`."""
    context = click.get_current_context(silent=True)
    return context.meta.get(_CA) if context else None


token_option = click.option(
    "--token", envvar="HERMES_BRIDGE_TOKEN", show_envvar=True, help="An agent's token, or the admin's."
)

insecure_option = click.option(
    "--insecure",
    is_flag=True,
    envvar="HERMES_BRIDGE_INSECURE",
    show_envvar=True,
    help="Allow an unencrypted connection beyond this machine.",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def acp_url(url: str) -> str:
    """Return the ACP URL of a bridge's base URL. An ACP URL is returned as it is."""
    parts = urlsplit(url.strip())
    if parts.scheme not in _WEBSOCKET:
        if parts.scheme not in SCHEMES:
            raise ValueError("The URL must start with http://, https://, or an ACP scheme such as wss://.")
        return url.strip()
    path = parts.path.rstrip("/")
    if parts.scheme.startswith("http") or not path:
        path = path.removesuffix(_CONNECT_PATH) + _CONNECT_PATH
    return parts._replace(scheme=_WEBSOCKET[parts.scheme], path=path).geturl()


def new_client(url: str, token: str | None, **options: Unpack[Options]) -> Client:
    """Return a client that is not yet started. Raises UsageError for options that could never work."""
    if not token or not token.strip():
        raise click.UsageError("Give a token from the bridge's config, with --token or HERMES_BRIDGE_TOKEN.")
    try:
        # NATS takes a TLS context as a demand for TLS, which a bundle that is merely exported is not.
        variables = {} if urlsplit(url.strip()).scheme == "nats" else dict(os.environ)
        options.setdefault("tls", trusting(chosen_ca(), variables))
        return Client(acp_url(url), token=token.strip(), **options)
    except ValueError as error:
        raise click.UsageError(str(error).replace("mark it insecure", "pass --insecure")) from None


@asynccontextmanager
async def open_client(url: str, token: str | None, insecure: bool = False) -> AsyncIterator[Client]:
    """Connect as a caller, which takes no asks and does not make its agent online."""
    client = new_client(url, token, insecure=insecure, capacity=0)
    try:
        client.start()
        try:
            await client.connected(retry=False)
        except Unreachable as error:
            if REFUSED not in error.message:
                raise
            raise Unreachable(f"{error} Is `hermes-bridge serve` running, and is --url right?") from None
        yield client
    finally:
        await client.close()


def perform(url: str, token: str | None, insecure: bool, operation: str, **args: object) -> Any:
    """Connect, run one operation, and return its JSON result."""

    async def once() -> Any:
        async with open_client(url, token, insecure) as client:
            return await client.perform(operation, args)

    return asyncio.run(once())
