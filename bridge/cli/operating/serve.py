"""`hermes-bridge serve`"""

import asyncio
import gc
import logging
import resource
import shlex
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import click
import uvloop
from click.core import ParameterSource

from ...config import ConfigError
from ...nats.errors import StartupError, Unavailable
from ...protocol.addresses import DEFAULT_PORT, check_base_url
from ...server import Bridge
from ...store.addresses import AddressRecord
from ..log import BatchingHandler, log_to_stderr
from ..server_options import config_option, data_dir_option, place_of
from .config_file import ConfigFile
from .summary import summary

logger = logging.getLogger("bridge")


@click.command()
@config_option
@click.option(
    "--host",
    default="127.0.0.1",
    envvar="HOST",
    show_default=True,
    show_envvar=True,
    help="The address to listen on. :: is every interface, for IPv4 and IPv6.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DEFAULT_PORT,
    envvar="PORT",
    show_default=True,
    show_envvar=True,
    help="The port for HTTP and WebSocket.",
)
@click.option(
    "--public-url",
    type=check_base_url,
    metavar="URL",
    envvar="HERMES_BRIDGE_PUBLIC_URL",
    show_envvar=True,
    help="The address in invitations and links, in place of the setting public_url.",
)
@data_dir_option
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning"]),
    default="info",
    show_default=True,
    help="How much to log.",
)
def serve(
    config_path: Path, host: str, port: int, public_url: str | None, data_dir: Path, log_level: str
) -> None:
    """Run the bridge. SIGHUP reloads agents, tokens and access rules; SIGTERM stops it."""
    log_to_stderr(log_level.upper(), BatchingHandler())
    file = ConfigFile(config_path, public_url)
    logger.info("%s", summary(file.config, config_path, data_dir))
    bridge = Bridge(file.config, data_dir=data_dir, host=host, port=port)
    _raise_descriptor_limit()
    # With thousands of open asks, the default thresholds spend a third of the time on scanning them again.
    gc.set_threshold(20_000, 20, 100)
    with suppress(asyncio.CancelledError):
        uvloop.run(_serve(bridge, file, place_of(bridge.config, config_path)))
    logger.info("Stopped")


async def _serve(bridge: Bridge, file: ConfigFile, place: str) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    hangup = asyncio.Event()

    def stop() -> None:
        if task and not task.cancelling():
            logger.info("Stopping")
            task.cancel()

    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGINT, stop)
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    async with bridge, _address_announced(bridge, place):
        gc.collect()
        gc.freeze()  # most of what is left stays for good
        doors = ", ".join(url for door, url in sorted(bridge.urls.items()) if door != "memory")
        logger.info("Listening on %s for %d agents", doors, len(bridge.relay.directory.agents))
        _say_how_to_sign_in(bridge.config.public_url or bridge.urls["http"])
        if not bridge.relay.directory.agents:
            logger.info("To add an agent, run: %s", _command("agents", "invite", "NAME"))
        while await hangup.wait():
            hangup.clear()
            try:
                await file.reload(bridge)
            except (ConfigError, StartupError) as error:
                logger.error("Kept the old configuration: %s", error)


@asynccontextmanager
async def _address_announced(bridge: Bridge, place: str) -> AsyncIterator[None]:
    """Tell the commands that are run beside the bridge where it listens."""
    addresses = bridge.relay.bus.addresses
    address = AddressRecord(url=bridge.urls["http"], public_url=bridge.config.public_url)
    with suppress(Unavailable):  # a full store takes no write
        await addresses.announce(place, address)
    try:
        yield
    finally:
        addresses.withdraw(place, address)


def _say_how_to_sign_in(url: str) -> None:
    """A link that signs in is as good as a token, so the log has only the command that prints one."""
    logger.info("The web page is at %s/ui. To sign in, run: %s", url, _command("admin", "link", "--url", url))


def _command(*words: str) -> str:
    """Return a command line that is given the same files as this one. The log is read in another shell."""
    context, command = click.get_current_context(), ["hermes-bridge", *words]
    for option, name in (("--config", "config_path"), ("--data-dir", "data_dir")):
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            command += [option, str(context.params[name].absolute())]
    return shlex.join(command)


def _raise_descriptor_limit() -> None:
    """Each waiting MCP call holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**20)), hard))
