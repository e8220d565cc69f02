"""The `hermes-bridge` command."""

from importlib import import_module
from typing import Any

import click

from ..config import ConfigError
from ..nats.errors import StartupError
from ..protocol.errors import BridgeError
from .importing import kept_from_collector
from .terminal import printable

# Each command and its module, which has a function of that name. A module is imported only when its
# command runs: the server's imports take a second that `ask` need not spend.
COMMANDS = {
    "init": "operating.init",
    "serve": "operating.serve",
    "demo": "demo.command",
    "ask": "asking.ask",
    "wait": "asking.wait",
    "reply": "asking.reply",
    "cancel": "asking.cancel",
    "asks": "asking.asks",
    "next": "asking.next",
    "download": "asking.download",
    "agents": "operating.agents",
    "events": "watching.events",
    "join": "joining.join",
    "run": "joining.run",
    "mcp": "joining.mcp",
    "history": "watching.history",
    "stats": "watching.stats",
    "erase": "operating.erase",
    "admin": "operating.admin",
    "install": "joining.install",
    "uninstall": "joining.uninstall",
    "nats": "operating.nats",
    "doctor": "operating.doctor",
}


class Commands(click.Group):
    """The command group. It loads commands lazily, and prints expected errors with no traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with kept_from_collector():
            command: click.Command = getattr(import_module(f".{COMMANDS[cmd_name]}", __name__), cmd_name)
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
