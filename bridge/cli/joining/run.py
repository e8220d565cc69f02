"""`hermes-bridge run`"""

import asyncio
import logging
import os
import shutil

import click

from ...client import Ask, AskFailed
from ..client_options import chosen_login, client_for, insecure_option, token_option, url_option
from ..signals import run_until_stopped
from ..terminal import log_to_stderr
from .job import run_job

logger = logging.getLogger("bridge")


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
@url_option
@token_option
@insecure_option
def run(
    command: tuple[str, ...],
    capacity: int,
    instance: str | None,
    timeout: float | None,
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
    client = client_for(login, capacity=capacity, instance=instance)
    # The bridge frees a cancelled ask's slot at once, while its command may take a moment to die.
    slots = asyncio.Semaphore(capacity)

    async def answer(ask: Ask) -> str:
        async with slots:
            logger.info("Ask %s from %r started", ask.request_id, ask.sender)
            try:
                printed = await run_job(
                    command, ask.prompt, _environment(login.variables(), ask), timeout, ask.write
                )
            except AskFailed as error:
                logger.warning("Ask %s failed: %s", ask.request_id, str(error).strip())
                raise
            except asyncio.CancelledError:
                logger.info("Ask %s stopped", ask.request_id)
                raise
        logger.info("Ask %s finished", ask.request_id)
        return printed

    async def serve() -> None:
        client.on_ask(answer)
        client.start()
        try:
            await client.wait_closed()
        finally:
            await client.close()

    log_to_stderr()
    run_until_stopped(serve())


def _environment(login: dict[str, str], ask: Ask) -> dict[str, str]:
    ours = {
        "REQUEST_ID": ask.request_id,
        "CONVERSATION_ID": ask.conversation_id,
        "FROM": ask.sender,
        "ATTEMPT": str(ask.attempt),
        "FILES": " ".join(file.id for file in ask.files),
    }
    return os.environ | login | {f"HERMES_BRIDGE_{name}": value for name, value in ours.items()}
