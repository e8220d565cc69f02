"""A NATS client that subscribes, and then reads nothing."""

import asyncio
import json
from contextlib import asynccontextmanager

import nats
import pytest

from bridge.bus.embedded.accounts import SLOW_READER_SETTINGS
from bridge.bus.embedded.binary import VARIABLE
from bridge.bus.embedded.datadir import DataDir
from bridge.bus.embedded.server import OwnServer
from bridge.config import Config

from ..harness.bridge import BridgeProcess, agent, eventually, token
from ..harness.nats import binary
from .signs import echo


@asynccontextmanager
async def stalled_subscriber(port, user, password, subject):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    login = json.dumps({"user": user, "pass": password, "verbose": False, "headers": True})
    writer.write(f"CONNECT {login}\r\nSUB {subject} 1\r\nPING\r\n".encode())
    await asyncio.wait_for(reader.readuntil(b"PONG\r\n"), 20)
    try:
        yield reader
    finally:
        writer.transport.abort()


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["observer", "bot"])
async def test_oldest_server_drops_a_stalled_subscriber_before_it_stalls_the_bridge(tmp_path, reader):
    with BridgeProcess(tmp_path, env={VARIABLE: str(binary("oldest"))}) as bridge:
        observer = DataDir(bridge.data_dir).logins().observer
        login = {
            "observer": (observer.user, observer.password, "hermes.>"),
            "bot": ("carol", token("carol"), "hermes.inbox.carol.>"),
        }[reader]
        async with (
            bridge.connect("carol") as carol,
            bridge.connect("bob") as bob,
            stalled_subscriber(bridge.settings["nats"]["port"], *login),
        ):
            bob.on_ask(echo)
            for _ in range(40):
                assert (await carol.ask("bob", "x" * 500_000)).status == "ok"
            await eventually(lambda: "Slow Consumer Detected: WriteDeadline of 3s exceeded" in bridge.log)
    assert "Lost NATS" not in bridge.log


@pytest.mark.slow
async def test_oldest_server_does_not_stall_a_publisher_for_a_large_backlog(tmp_path, monkeypatch):
    """By default it stalls publishers from 32 MiB unread, and drops the subscriber at 64 MiB."""
    monkeypatch.setenv(VARIABLE, str(binary("oldest")))
    # With no deadline to speak of, only a stall or `max_pending` can keep the backlog from the reader.
    settings = [setting.replace('"3s"', '"300s"') for setting in SLOW_READER_SETTINGS]
    monkeypatch.setattr("bridge.bus.embedded.server.SLOW_READER_SETTINGS", settings)
    async with OwnServer(Config(agents=[agent("alice")], nats={"port": 0}), tmp_path) as server:
        login = DataDir(tmp_path).logins().bridge
        async with (
            stalled_subscriber(server.port, login.user, login.password, "busy") as reader,
            await nats.connect(server.url) as publisher,
        ):
            for payload in [bytes(500_000)] * 160 + [b"small"] * 2000 + [b"last"]:
                await publisher.publish("busy", payload)
            # Stalled, it would take a tenth of a second for each small message.
            await publisher.flush(60)
            await publisher.flush(60)
            tail = b""
            while b"last" not in tail:
                data = await reader.read(2**20)
                assert data, "the server dropped the subscriber"
                tail = tail[-4:] + data
