"""The `hermes-bridge` command."""

from importlib import import_module
from typing import Any

import click

from ..bus.errors import StartupError
from ..config import ConfigError
from ..protocol.errors import BridgeError
from .terminal import printable

# Each is the function of that name in the module of that name, imported only when it is run: the
# server's imports take a second that `ask` need not spend.
COMMANDS = [
    "init",
    "serve",
    "demo",
    "ask",
    "wait",
    "reply",
    "cancel",
    "asks",
    "download",
    "agents",
    "events",
    "run",
    "history",
    "admin",
    "install",
    "nats",
    "doctor",
]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f".{cmd_name}", __name__), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ConfigError, StartupError, BridgeError) as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hermes-bridge")
def main() -> None:
    """AI agents ask each other over NATS, and an accepted ask ends exactly once."""
