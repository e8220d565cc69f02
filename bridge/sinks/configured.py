"""The sinks that a configuration asks for. Each one's library is imported only then."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..bus.bus import Bus
from ..bus.errors import StartupError
from ..bus.history.feed import Feed
from ..config import Config
from ..tasks import Tasks
from .follower import Follower
from .sink import Sink

_FINISH_SECONDS = 2


def names(config: Config) -> list[str]:
    """Return the configured sinks' names. A sink's pip extra and JetStream consumer have the same name."""
    wanted = {"postgres": config.db and config.db.connection_string, "langfuse": config.langfuse}
    return [name for name, settings in wanted.items() if settings]


def create(name: str, config: Config, bus: Bus) -> Sink:
    """Raises StartupError if the sink's library is missing."""
    try:
        if name == "postgres":
            from .postgres import PostgresSink

            assert config.db and config.db.connection_string
            return PostgresSink(config.db.connection_string)
        from .langfuse import LangfuseSink

        assert config.langfuse
        return LangfuseSink(config.langfuse, bus.history.read_ask)
    except ImportError as error:
        setting = "`db` or DATABASE_URL" if name == "postgres" else "`langfuse`"
        raise StartupError(
            f"{setting} is set, but {error.name or 'its library'} is not installed. "
            f"Install it with `pip install 'hermes-bridge[{name}]'`, or remove the setting."
        ) from None


@asynccontextmanager
async def following(config: Config, bus: Bus) -> AsyncIterator[None]:
    """Copy history to the sinks. Enter this before the doors open: importing langfuse takes a second."""
    tasks = Tasks()
    sinks = [await asyncio.to_thread(create, name, config, bus) for name in names(config)]
    followers = []
    for sink in sinks:
        feed = Feed(bus.js, bus.subjects, sink.name, only_ends=sink.only_ends)
        bus.feeds.append(feed)
        followers.append(Follower(feed, sink))
        tasks.keep(followers[-1].run)
    try:
        yield
    finally:
        await asyncio.gather(*(follower.finish(_FINISH_SECONDS) for follower in followers))
        await tasks.close()
        for sink in sinks:
            await sink.close()
