"""`hermes-bridge serve`"""

import asyncio
import gc
import logging
import resource
import shlex
import signal
from contextlib import suppress
from pathlib import Path

import click
import uvloop
from click.core import ParameterSource

from ...bus.errors import StartupError
from ...config import ConfigError, load
from ...server import Bridge
from ..terminal import log_to_stderr
from .server_options import config_option, data_dir_option

logger = logging.getLogger("bridge")


@click.command()
@config_option
@click.option("--host", default="127.0.0.1", envvar="HOST", show_default=True, show_envvar=True)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8787, envvar="PORT", show_default=True, show_envvar=True
)
@data_dir_option
@click.option(
    "--log-level", type=click.Choice(["debug", "info", "warning"]), default="info", show_default=True
)
def serve(config_path: Path, host: str, port: int, data_dir: Path, log_level: str) -> None:
    """Run the bridge. SIGHUP reloads agents, tokens and access rules; SIGTERM stops it."""
    log_to_stderr(log_level.upper())
    bridge = Bridge(load(config_path, host=host), data_dir=data_dir, host=host, port=port)
    _raise_descriptor_limit()
    with suppress(asyncio.CancelledError):
        uvloop.run(_serve(bridge, config_path, host))
    logger.info("Stopped")


async def _serve(bridge: Bridge, config_path: Path, host: str) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    hangup = asyncio.Event()

    def stop() -> None:
        if task and not task.cancelling():
            logger.info("Stopping")
            task.cancel()

    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGINT, stop)
    loop.add_signal_handler(signal.SIGHUP, hangup.set)
    async with bridge:
        _tune_garbage_collector()
        doors = ", ".join(url for door, url in sorted(bridge.urls.items()) if door != "memory")
        logger.info("Listening on %s for %d agents", doors, len(bridge.config.agents))
        _say_how_to_sign_in(bridge.urls["http"])
        while await hangup.wait():
            hangup.clear()
            try:
                await bridge.reload(load(config_path, host=host))
            except (ConfigError, StartupError) as error:
                logger.error("Kept the old configuration: %s", error)


def _say_how_to_sign_in(url: str) -> None:
    """A link that signs in is as good as a token, so the log has only the command that prints one."""
    url = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    context, command = click.get_current_context(), ["hermes-bridge", "admin", "link", "--url", url]
    for option, name in (("--config", "config_path"), ("--data-dir", "data_dir")):
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT:
            command += [option, str(context.params[name])]
    logger.info("The web page is at %s/ui. To sign in, run: %s", url, shlex.join(command))


def _raise_descriptor_limit() -> None:
    """Each waiting MCP call holds a socket, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**20)), hard))


def _tune_garbage_collector() -> None:
    """With thousands of waiting calls, the default thresholds spend a third of the time re-scanning them."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
