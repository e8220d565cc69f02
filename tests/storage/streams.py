"""A look at a bridge's streams with plain nats-py. In a name, `{}` stands for the prefix."""

from contextlib import asynccontextmanager

import nats


@asynccontextmanager
async def jetstream(bridge):
    async with await nats.connect(bridge.settings["nats"]["url"]) as connection:
        yield connection.jetstream(timeout=20)


def stream_name(bridge, pattern):
    return pattern.format(bridge.settings["nats"].get("prefix", "hermes").upper())


async def stream_state(bridge, pattern="{}_HISTORY"):
    async with jetstream(bridge) as js:
        return (await js.stream_info(stream_name(bridge, pattern))).state
