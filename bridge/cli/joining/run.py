"""`hermes-bridge run`"""

import shutil
from functools import partial
from pathlib import Path

import click

from ...runners.command import CommandRunner
from ...runners.lifecycle import Lifecycle, Settings
from ...runners.runner import CannotRun
from ..client_options import chosen_login, client_for, insecure_option, token_option, url_option
from ..signals import run_until_stopped
from ..terminal import log_to_stderr, printable


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--capacity", type=click.IntRange(1, 1000), default=4, show_default=True, help="Commands to run at once."
)
@click.option("--instance", metavar="ID", help="A fixed id gets its unfinished asks back after a restart.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Stop a command, and fail its ask, after this long.",
)
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to keep what must outlast a restart, such as the instance id.",
)
@url_option
@token_option
@insecure_option
def run(
    command: tuple[str, ...],
    capacity: int,
    instance: str | None,
    timeout: float | None,
    state_dir: Path | None,
    url: str,
    token: str | None,
    insecure: bool,
) -> None:
    """Make any command an agent.

    COMMAND runs once for each ask, with no shell. It reads the message on standard input and prints the
    answer. If it exits with an error, the ask fails with the end of its standard error.
    """
    if not shutil.which(command[0]):
        raise click.UsageError(
            f"{command[0]!r} is not a program that can be run. For a shell, use: run -- sh -c '...'"
        )
    login = chosen_login(url, token, insecure)
    client_for(login, instance=instance)  # bad options are refused before anything is started
    settings = Settings(
        url=login.url, capacity=capacity, instance=instance, timeout=timeout, state_dir=state_dir
    )
    runner = CommandRunner(command, login.variables())
    log_to_stderr()
    try:
        run_until_stopped(Lifecycle(runner, partial(client_for, login), settings).serve())
    except CannotRun as error:
        raise click.ClickException(printable(str(error))) from None
