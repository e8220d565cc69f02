"""`hermes-bridge mcp`"""

import asyncio
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import click

from ...client import Client, Unreachable, logins
from ...client.logins import Login, SavedLogin
from ...protocol.addresses import ADMIN, Address
from ...protocol.content import read_object
from ...protocol.json_codec import Fields
from ...runners import handover, saved
from ...runners.mcp.calls import Calls
from ...runners.mcp.parents import Parent, attempt_in, is_under_run
from ...runners.mcp.waking.bell import Bell
from ...runners.mcp.workspace import SAVE_DIR, Workspace
from ...runners.secrets import MaskedLog, Secrets
from ..client_options import chosen_login, client_for, insecure_option, token_option, url_option
from ..hints import hint
from ..importing import kept_from_collector
from ..log import log_to_stderr
from ..paths import UserPath
from ..text import tell
from .host_settings import FORMS, Server, settings

# The TypeScript SDK, and hosts that are built on it, give up on a call after 60 s.
_WAIT_SECONDS = 50
_FIRST_TRY_SECONDS = 3


@click.command()
@click.option(
    "--dir",
    "directory",
    type=UserPath(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Attach and save files under this directory. By default, the working directory.",
)
@click.option(
    "--save-dir",
    metavar="SUBDIRECTORY",
    help=f"Save files only under this part of --dir.  [default: {SAVE_DIR}]",
)
@click.option(
    "--wait",
    "seconds",
    type=click.IntRange(1, 86_400),
    default=_WAIT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="The longest that a call waits before it gives `pending`.",
)
@click.option("--wake", is_flag=True, help="Start a turn in the host when an ask or a late answer comes.")
@click.option("--print-config", is_flag=True, help="Print the block for a host's settings, and exit.")
@click.option(
    "--for", "host", type=click.Choice(list(FORMS)), help="With --print-config: print it in this host's form."
)
@url_option
@token_option
@insecure_option
def mcp(
    directory: Path | None,
    save_dir: str | None,
    seconds: int,
    wake: bool,
    print_config: bool,
    host: str | None,
    url: str,
    token: str | None,
    insecure: bool,
) -> None:
    """Serve the bridge's tools to an MCP host, over standard input and output."""
    if host and not print_config:
        raise click.UsageError("--for goes with --print-config. A host that starts this server names itself.")
    login = chosen_login(url, token, insecure)
    client = client_for(login, capacity=0)
    if print_config:
        options = ["--dir", str(directory)] if directory else []
        options += ["--save-dir", save_dir] if save_dir else []
        options += [] if seconds == _WAIT_SECONDS else ["--wait", str(seconds)]
        click.echo(settings(host, _server(login, options, wake)))
        return
    if sys.stdin.isatty():
        tell(f"This serves an MCP host that starts it. `{hint('mcp', '--print-config')}` says how.")
    file = os.environ.get("HERMES_BRIDGE_PARENT_FILE")
    request_id = os.environ.get("HERMES_BRIDGE_REQUEST_ID")
    is_for_askers = wake and is_under_run()
    # These are a person's own settings, approvals and all, and the host has hidden which ask it works on.
    is_unscoped = is_for_askers and not (request_id or file)
    parent = Parent(
        request_id,
        Path(file) if file else None,
        _reply_metadata(),
        is_required=is_unscoped or bool(os.environ.get("HERMES_BRIDGE_PARENT_REQUIRED")),
        attempt=attempt_in(os.environ.get("HERMES_BRIDGE_ATTEMPT")),
    )
    directory = directory or Path.cwd()
    notes = saved.SavedFiles(Path(folder)) if (folder := os.environ.get(saved.VARIABLE)) else None
    workspace = Workspace(client, directory, [logins.directory()], save_dir or SAVE_DIR, notes)
    secrets = _secrets(login, directory)
    log_to_stderr(logging.WARNING, MaskedLog(secrets))
    # There is nothing to wind up, and a cancelled SDK would wait for the host's next line.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    bell = None
    if wake and not is_for_askers:
        bell = Bell(lambda waking: client_for(login, capacity=0, waking=waking), os.environ)
    asyncio.run(_serve(client, Calls(client, workspace, parent, secrets, seconds, bell), bell))


def _secrets(login: Login, directory: Path) -> Secrets:
    secrets = Secrets()
    secrets.add(*login.variables().items())
    secrets.add_workplace(os.environ, directory)
    if runner := os.environ.get(handover.VARIABLE):
        try:
            secrets.add_workplace(*handover.fetch(runner, login.token))
        except (OSError, ValueError) as error:
            raise click.ClickException(f"`run` did not say which secrets to mask: {error}.") from None
    return secrets


def _reply_metadata() -> Fields:
    try:
        return read_object(os.environ.get("HERMES_BRIDGE_REPLY_METADATA") or "{}")
    except ValueError as error:
        raise click.UsageError(f"HERMES_BRIDGE_REPLY_METADATA cannot be used: {error}.") from None


async def _serve(client: Client, calls: Calls, bell: Bell | None) -> None:
    with kept_from_collector():  # the SDK takes half a second to import, which `--help` need not spend
        from ...runners.mcp.server import serve

    try:
        # A refused token stops the server, where the host shows why. A bridge that is away does not.
        with suppress(Unreachable, TimeoutError):
            await asyncio.wait_for(client.connected(retry=False), _FIRST_TRY_SECONDS)
        if Address.parse(client.address).agent == ADMIN:
            raise click.UsageError("This is the admin's token, which cannot ask or answer. Give an agent's.")
        await serve(calls, bell)
    finally:
        if bell:
            await bell.close()
        await client.close()


def _server(login: Login, options: list[str], wakes: bool) -> Server:
    """A host starts its servers with a PATH of its own, and with few of the shell's variables."""
    script = Path(sys.executable).with_name("hermes-bridge")
    command, *args = [str(script)] if script.exists() else [sys.executable, "-P", "-m", "bridge"]
    args.append("mcp")
    variables = {name: value for name, value in login.variables().items() if value}
    if isinstance(login, SavedLogin):
        args += ["--as", login.name, "--url", login.url]
        del variables["HERMES_BRIDGE_URL"], variables["HERMES_BRIDGE_TOKEN"]
        variables["XDG_CONFIG_HOME"] = str(logins.config_home())
    else:
        variables["HERMES_BRIDGE_TOKEN"] = "YOUR_TOKEN"
        tell("Put the token in place of YOUR_TOKEN. After `hermes-bridge join`, the block needs none.")
    return Server(command, args + options, variables, wakes)
