"""What the sinks' tests have in common."""

import asyncio
from contextlib import asynccontextmanager

import nats

from ..harness.bridge import eventually
from ..harness.metrics import scrape


async def echo(ask):
    if ask.message == "fail":
        raise ValueError("no such ledger")
    return f"re: {ask.message}"


@asynccontextmanager
async def asker(bridge):
    """Alice, with Bob online to answer her."""
    async with bridge.connect("bob") as bob, bridge.connect("alice") as alice:
        bob.on_ask(echo)
        yield alice


async def ask_all(alice, messages):
    """Return each message by the id of its ask, once all are answered."""
    outcomes = await asyncio.gather(*(alice.ask("bob", message) for message in messages))
    assert [outcome.answer for outcome in outcomes] == [f"re: {message}" for message in messages]
    return {outcome.request_id: message for outcome, message in zip(outcomes, messages, strict=True)}


async def caught_up(bridge, sink, seconds=40):
    async def no_lag():
        return (await scrape(bridge))[f"sink_lag:{sink}"] == 0

    await eventually(no_lag, seconds)


@asynccontextmanager
async def jetstream(bridge):
    connection = await nats.connect(bridge.settings["nats"]["url"].split(","))
    try:
        yield connection.jetstream()
    finally:
        await connection.close()
