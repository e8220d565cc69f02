"""`hermes-bridge run`"""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ...client.client import DRAIN_SECONDS
from ...client.logins import Login
from ...client.trust import trusting
from ...extras import needs_extra
from ...runners.command import CommandRunner
from ...runners.lifecycle import Lifecycle, Settings
from ...runners.runner import CannotRun, Runner
from ...runners.secrets import MaskedLog, Secrets
from ..client_options import chosen_login, client_for, insecure_option, token_option, url_option
from ..durations import seconds
from ..importing import kept_from_collector
from ..log import log_to_stderr
from ..paths import UserPath
from ..signals import run_until_stopped
from ..terminal import printable
from .description import description_option

_IDLE_SECONDS = 1800


def _name(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not value.strip():
        raise click.UsageError(f"--{option.name} is empty. Give a name.")
    return value and value.strip()


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1)
@click.option(
    "--agent-client",
    is_flag=True,
    help="COMMAND is a coding agent that speaks the Agent Client Protocol, such as `opencode acp`.",
)
@click.option(
    "--approver",
    metavar="NAME",
    callback=_name,
    help="Ask this agent when the coding agent wants permission. Else it is denied.",
)
@click.option(
    "--own-permissions",
    is_flag=True,
    help="Let the coding agent's own settings decide when it asks. Else it is made to ask first.",
)
@click.option("--mode", metavar="NAME", callback=_name, help="One of the modes that the coding agent offers.")
@click.option(
    "--model",
    metavar="NAME",
    callback=_name,
    help="One of the models that the coding agent, or the server of --openai, offers.",
)
@click.option(
    "--worktrees",
    is_flag=True,
    help="Give each conversation of the coding agent a git worktree and a branch.",
)
@click.option(
    "--idle-timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help=f"Close a coding agent's session after this long with no ask.  [default: {_IDLE_SECONDS}]",
)
@click.option(
    "--a2a", metavar="URL", help="In place of a command: a remote A2A agent. A2A_TOKEN is its token."
)
@click.option(
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    help="A header for the A2A agent; may be repeated. For a secret, put ${VARIABLE} in the quotes.",
)
@click.option(
    "--openai",
    metavar="URL",
    help="In place of a command: a server of OpenAI's chat API, with --model. OPENAI_API_KEY is its key.",
)
@click.option("--system", metavar="TEXT", help="The system prompt for the model of --openai.")
@click.option(
    "--capacity",
    type=click.IntRange(1, 1000),
    default=4,
    show_default=True,
    help="Asks to work on at once. The rest wait at the bridge.",
)
@click.option("--instance", metavar="ID", help="A fixed id gets its unfinished asks back after a restart.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Stop the work, and fail its ask, after this long. By default only max_ask_ms ends it.",
)
@click.option(
    "--drain",
    type=seconds,
    default=str(DRAIN_SECONDS),
    show_default=True,
    metavar="SECONDS",
    help="On SIGTERM, take no more asks and finish those in hand for up to this long.",
)
@click.option(
    "--state-dir",
    type=UserPath(file_okay=False, path_type=Path),
    help="Where to keep what must outlast a restart, such as the instance id.",
)
@description_option
@url_option
@token_option
@insecure_option
def run(
    command: tuple[str, ...],
    agent_client: bool,
    a2a: str | None,
    headers: tuple[str, ...],
    openai: str | None,
    system: str | None,
    capacity: int,
    instance: str | None,
    timeout: float | None,
    drain: float,
    state_dir: Path | None,
    description: str | None,
    url: str,
    token: str | None,
    insecure: bool,
    **for_coding_agent: Any,
) -> None:
    """Make an agent of any command, a coding agent, a remote A2A agent or a model.

    By default COMMAND runs once for each ask, with no shell. It reads the message on standard input and
    prints the answer. If it exits with an error, the ask fails with the end of its standard error.
    """
    _check_combination(command, agent_client, a2a, headers, openai, system, for_coding_agent)
    command = (*map(os.path.expanduser, command[:1]), *command[1:])
    if command and not shutil.which(command[0]):
        raise click.UsageError(
            f"{command[0]!r} is not a program that can be run. For a shell, use: run -- sh -c '...'"
        )
    login = chosen_login(url, token, insecure)
    client_for(login, instance=instance)  # bad options are refused before anything is started
    settings = Settings(
        url=login.url,
        capacity=capacity,
        description=description,
        instance=instance,
        timeout=timeout,
        drain=drain,
        state_dir=state_dir,
    )
    secrets = Secrets()
    secrets.add_workplace(os.environ, Path.cwd())
    secrets.add(*login.variables().items())
    log_to_stderr(handler=MaskedLog(secrets))
    try:
        if a2a is not None:
            runner = _a2a_runner(a2a, headers, login)
        elif openai is not None:
            runner = _openai_runner(openai, for_coding_agent["model"], system, login)
        elif agent_client:
            runner = _agent_client_runner(command, login, for_coding_agent, secrets)
        else:
            runner = CommandRunner(command, login.variables())
        lifecycle = Lifecycle(runner, partial(client_for, login), settings, secrets)
        run_until_stopped(lifecycle.serve(), lifecycle.drain)
    except CannotRun as error:
        raise click.ClickException(printable(secrets.mask(str(error)))) from None


def _check_combination(
    command: Sequence[str],
    agent_client: bool,
    a2a: str | None,
    headers: Sequence[str],
    openai: str | None,
    system: str | None,
    for_coding_agent: Mapping[str, Any],
) -> None:
    """Raises UsageError unless the options choose one kind of runner, and all belong to it."""
    model = for_coding_agent["model"]  # --openai takes it too
    if openai is not None:
        if command or agent_client or a2a is not None:
            raise click.UsageError("Give only one of --openai, --a2a and a command.")
        if not model:
            raise click.UsageError("--openai needs --model, the name that the server has for the model.")
    elif system is not None:
        raise click.UsageError("--system goes with --openai.")
    elif model and not agent_client:
        raise click.UsageError("--model goes with --agent-client or --openai.")
    for name, value in for_coding_agent.items():
        if value and not agent_client and name != "model":
            raise click.UsageError(f"--{name.replace('_', '-')} goes with --agent-client.")
    if a2a is not None and (command or agent_client):
        raise click.UsageError("Give --a2a or a command, not both.")
    if a2a is None and headers:
        raise click.UsageError("--header goes with --a2a.")
    if a2a is None and openai is None and not command:
        raise click.UsageError("Give a command, as in `run -- COMMAND`, or --a2a URL, or --openai URL.")


def _a2a_runner(url: str, headers: Sequence[str], login: Login) -> Runner:
    with needs_extra("a2a", "`run --a2a`"), kept_from_collector():
        from ...runners.a2a.runner import A2ARunner

    return A2ARunner(url, headers, os.environ, insecure=login.insecure, tls=trusting(login.ca, os.environ))


def _openai_runner(url: str, model: str, system: str | None, login: Login) -> Runner:
    from ...runners.openai.answering import Model
    from ...runners.openai.runner import OpenAIRunner
    from ...runners.openai.server import Server

    try:
        f"{model}{system}".encode()
    except UnicodeError:
        raise click.UsageError("--model and --system must be UTF-8 text.") from None
    server = Server(url, os.environ, insecure=login.insecure, tls=trusting(login.ca, os.environ))
    return OpenAIRunner(server, Model(model, system))


def _agent_client_runner(
    command: Sequence[str], login: Login, chosen: Mapping[str, Any], secrets: Secrets
) -> Runner:
    with needs_extra("agent-client", "`run --agent-client`"), kept_from_collector():
        from ...runners.agent_client.opening import Options
        from ...runners.agent_client.runner import AgentClientRunner
        from ...runners.agent_client.tools import Tools

    # -P: the agent works in a project that may have a package called `bridge` of its own.
    tools = Tools([sys.executable, "-P", "-m", "bridge", "mcp"], login.variables())
    options = Options(**{**chosen, "idle_timeout": chosen["idle_timeout"] or _IDLE_SECONDS})
    return AgentClientRunner(command, tools, options, secrets)
