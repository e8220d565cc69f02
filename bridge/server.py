"""A whole bridge, for `hermes-bridge serve` or inside a program of your own."""

import asyncio
import logging
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from typing import Self

from .config import Config
from .edge.acp import streams
from .edge.acp.nats import NatsDoor
from .edge.listeners import Listeners
from .edge.sockets import tls_context
from .embedded.server import OwnServer
from .extras import needs_extra
from .nats.errors import StartupError, Unavailable
from .nats.openness import HOW_TO_CLOSE, open_servers
from .relay.notices.people import find_apprise
from .relay.relay import Relay
from .sinks.configured import archive, copies, following
from .store import account
from .store.bus import Bus
from .store.history.feed import Feed
from .store.safeguards import Safeguards

logger = logging.getLogger("bridge")

_DRAIN_SECONDS = 1.5
_HTTP_DOORS = "bridge.edge.http.doors"
_RELOADED = {"agents", "acl", "admin_token"}


def _check_extras(config: Config) -> None:
    if any(agent.notify for agent in config.agents):
        with needs_extra("notify", "The setting `notify`"):
            find_apprise()


class Bridge:
    """An async context manager. Entering it raises StartupError, whose text is for the operator.

    With no `port` it serves no HTTP. `urls` has the address of each open door: `memory` always, and
    `http`, `tcp` and `unix` as configured. `sign_in_advice` replaces what the web page's sign-in form
    says about getting in.
    """

    relay: Relay

    def __init__(
        self,
        config: Config,
        *,
        data_dir: Path = Path(".hermes-bridge"),
        host: str = "127.0.0.1",
        port: int | None = None,
        sign_in_advice: str | None = None,
    ) -> None:
        self.config = config
        self.urls: dict[str, str] = {}
        self._data_dir = data_dir
        self._host = host
        self._port = port
        self._sign_in_advice = sign_in_advice
        self._own_server: OwnServer | None = None
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        try:
            _check_extras(self.config)
            await self._start_relay()
            feeds = await self._stack.enter_async_context(following(self.config, self.relay.bus))
            await self._open_doors(feeds)
            self.relay.tasks.keep(self.relay.outbox.run)
        except BaseException as error:
            await self._stack.aclose()
            if isinstance(error, Unavailable):
                raise account.not_usable(error, self.config) from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _start_relay(self) -> None:
        config, stack = self.config, self._stack
        if fault := await open_servers(config.nats):
            raise StartupError(f"{fault} {HOW_TO_CLOSE}")
        # The doors on HTTP take half a second to import, in which our server can read its store.
        loop, serves_http = asyncio.get_running_loop(), self._port is not None
        importing = loop.run_in_executor(None, import_module, _HTTP_DOORS) if serves_http else None
        url = config.nats.url
        if url is None:
            self._own_server = await stack.enter_async_context(OwnServer(config, self._data_dir))
            url = self._own_server.url
        if importing:
            await importing
        bus = Bus(config, url, self._own_server.disk if self._own_server else None)
        stack.push_async_callback(bus.close)
        await bus.open()
        self._safeguards = Safeguards(config, bus)
        await self._safeguards.open()
        self.relay = Relay(
            config,
            bus,
            await bus.shared_secret("admin-token"),
            archive(config),
            own_url=lambda: self.urls.get("http"),
            copies=copies(config, bus),
        )
        stack.push_async_callback(self.relay.close)
        await self.relay.start()
        self.relay.tasks.keep(self._safeguards.run)

    async def _open_doors(self, feeds: list[Feed]) -> None:
        config, stack, relay = self.config, self._stack, self.relay
        tls, listeners = tls_context(config.tls), Listeners(has_tls=config.tls is not None)
        self.urls["memory"] = stack.enter_context(streams.memory_door(relay))
        if address := config.acp.tcp_address:
            self.urls["tcp"] = await stack.enter_async_context(
                streams.tcp_door(relay, listeners, *address, tls)
            )
        if config.acp.unix:
            self.urls["unix"] = await stack.enter_async_context(
                streams.unix_door(relay, listeners, config.acp.unix)
            )
        if self._port is not None:
            from .edge.http.doors import http_doors

            doors = http_doors(relay, feeds, listeners, self._sign_in_advice, self._host, self._port, tls)
            self.urls["http"] = await stack.enter_async_context(doors)
        await NatsDoor(relay, relay.bus.wire, relay.bus.subjects).open()
        stack.push_async_callback(relay.drain, _DRAIN_SECONDS)

    async def reload(self, config: Config) -> None:
        """Put the agents, tokens and access rules of `config` in force. Other settings need a restart.

        Raises StartupError if it is refused.
        """
        _check_extras(config)
        self._safeguards.check(config)
        self.relay.reloader.check(config)
        if self._own_server:
            await self._own_server.reload(config)
        self.relay.reload(config)
        await self._safeguards.reload(config)
        everyone, in_file = len(self.relay.directory.agents), len(config.agents)
        logger.info("Reloaded the configuration: %d agents, %d of them in the file", everyone, in_file)
        fixed = [name for name in Config.model_fields if name not in _RELOADED]
        if changed := [name for name in fixed if getattr(config, name) != getattr(self.config, name)]:
            logger.warning("Changes to %s take effect at the next start", ", ".join(changed))
