"""`hermes-bridge install`."""

import asyncio

import click

from ...client import Unreachable
from ...installer import Access, InstallError, Plan, find_home


@click.command()
@click.option(
    "--token", required=True, envvar="HERMES_BRIDGE_TOKEN", show_envvar=True, help="This agent's token."
)
@click.option(
    "--relay-url",
    required=True,
    envvar="HERMES_BRIDGE_RELAY_URL",
    show_envvar=True,
    metavar="URL",
    help="The bridge, such as wss://bridge.example.com/bridge/connect.",
)
@click.option(
    "--data-dir",
    metavar="DIRECTORY",
    help="The Hermes home. Default: HERMES_HOME, else /opt/data if it is one, else ~/.hermes.",
)
@click.option("--insecure", is_flag=True, help="Allow ws:// beyond loopback, on a network that you trust.")
def install(token: str, relay_url: str, data_dir: str | None, insecure: bool) -> None:
    """Put the plugin into a Hermes home. Safe to repeat."""
    try:
        access = Access.parse(relay_url, token, insecure=insecure)
        plan = Plan(find_home(data_dir), access)
        _check(access)
    except InstallError as error:
        raise click.ClickException(f"{error} Nothing was changed.") from None
    if plan.is_new:
        click.echo(
            f"Warning: {plan.home} held no Hermes config. If that is wrong, pass --data-dir.", err=True
        )
    changed = False
    try:
        for change in plan.apply():
            click.echo(change)
            changed = True
    except InstallError as error:
        raise click.ClickException(str(error)) from None
    click.echo("Now run: hermes gateway restart" if changed else f"{plan.home} is already up to date.")


def _check(access: Access) -> None:
    try:
        click.echo(f"The bridge knows this token as {asyncio.run(access.agent())!r}.")
    except Unreachable as error:
        click.echo(f"Warning: the token is not checked. {error.message}", err=True)
