"""`hermes-bridge install`."""

import asyncio
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import click
from click.core import ParameterSource

from ...client import Unreachable
from ...installer import Access, Plan, find_home, saved_variables
from ...installer.access import TOKEN, URL
from ...installer.toolsets import parse as parse_toolsets
from .hermes_home import announce, data_dir_option, planning, profile_option, report, restart_advice

_NETWORK_SETTINGS = ("_PROXY", "_CA_BUNDLE", "SSL_CERT_FILE")


@click.command()
@click.option("--token", envvar=TOKEN, show_envvar=True, help="This agent's token.")
@click.option(
    "--relay-url",
    envvar=URL,
    show_envvar=True,
    metavar="URL",
    help="The bridge, such as wss://bridge.example.com/bridge/connect.",
)
@data_dir_option
@profile_option
@click.option("--toolsets", metavar="NAME,…", help="The Hermes toolsets that other agents' asks may use.")
@click.option(
    "--ca",
    metavar="FILE",
    envvar="HERMES_BRIDGE_CA",
    show_envvar=True,
    help="Also trust the certificate authorities in this PEM file.",
)
@click.option("--insecure", is_flag=True, help="Allow ws:// beyond loopback, on a network that you trust.")
def install(
    token: str | None,
    relay_url: str | None,
    data_dir: str | None,
    profile: str | None,
    toolsets: str | None,
    ca: str | None,
    insecure: bool,
) -> None:
    """Put the plugin into a Hermes profile, or upgrade it. What is not given stays as it was."""
    with planning():
        home = find_home(data_dir, profile)
        announce(home)
        saved = saved_variables(home)
        if relay_url is None and _is_someone_elses(token, saved):
            _warn(f"this shell's {TOKEN} is not the installed one, which stays. To change it, pass --token.")
            token = None
        try:
            access = Access.updated(saved, url=relay_url, token=token, insecure=insecure, ca=ca)
        except LookupError as missing:
            raise click.UsageError(f"Give {missing}: {home / '.env'} has none to upgrade from.") from None
        plan = Plan(home, access, None if toolsets is None else parse_toolsets(toolsets))
        with _network_settings_of(saved):
            _check(access)
    changed = report(plan.apply())
    click.echo(plan.peer_tools())
    for warning in plan.warnings():
        _warn(warning)
    click.echo(restart_advice(home) if changed else f"{home} is already up to date.")


def _warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)


def _is_someone_elses(token: str | None, saved: Mapping[str, str]) -> bool:
    """A token that was exported for `ask` must not turn an upgrade into a change of identity."""
    exported = click.get_current_context().get_parameter_source("token") is ParameterSource.ENVIRONMENT
    return exported and bool(saved.get(TOKEN)) and (token or "").strip() != saved[TOKEN]


@contextmanager
def _network_settings_of(saved: Mapping[str, str]) -> Iterator[None]:
    """Dial as the gateway will, with the proxy and the CA bundle that its `.env` names."""
    before = dict(os.environ)
    os.environ.update({name: saved[name] for name in saved if name.upper().endswith(_NETWORK_SETTINGS)})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _check(access: Access) -> None:
    try:
        click.echo(f"The bridge knows this token as {asyncio.run(access.agent())!r}.")
    except Unreachable as error:
        _warn(f"the token is not checked. {error.message}")
