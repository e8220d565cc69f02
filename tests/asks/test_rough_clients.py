"""Clients that hang up, come back as somebody new, or ask for a great deal at once."""

import asyncio

import pytest

from tests.harness.asks import bare_session
from tests.harness.bridge import token


@pytest.mark.parametrize("ending", ["reply", "cancel"])
async def test_a_bot_that_returns_as_a_new_instance_has_its_slot_back_when_its_old_ask_ends(
    bridge, asker, target, ending
):
    async with bridge.connect(asker, capacity=0) as client:
        async with bare_session(bridge, target, capacity=1) as bot:
            first = await client.ask(target, "One?", wait_seconds=0)
            await bot.next("ask")
        async with bare_session(bridge, target, capacity=1, working=[first.request_id]) as bot:
            if ending == "reply":
                await bot.call("reply", request_id=first.request_id, answer="One.")
                await bot.next("response")
            else:
                await client.cancel_ask(first.request_id)
                await bot.next("cancel")
            await client.ask(target, "Two?", wait_seconds=0)
            assert (await bot.next("ask"))["message"] == "Two?"


@pytest.mark.parametrize(
    ("path", "header"),
    [
        ("/ui/api/session", "X-Hermes-Bridge: 1"),
        ("/mcp", "Accept: application/json, text/event-stream"),
        ("/mcp", "Accept: */*"),
        ("/mcp", "Accept: application/json, text/event-stream\r\nMcp-Protocol-Version: 2026-07-28"),
        ("/files", "Accept: */*"),
    ],
)
async def test_a_request_that_stops_halfway_through_its_body_leaves_no_traceback(bridge, asker, path, header):
    before = len(bridge.log)
    reader, writer = await asyncio.open_connection("127.0.0.1", bridge.port)
    writer.write(
        f"POST {path} HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer {token(asker)}\r\n{header}\r\n"
        "Content-Type: application/json\r\nContent-Length: 100\r\n\r\n{".encode()
    )
    writer.write_eof()
    await asyncio.wait_for(reader.read(), 20)
    writer.close()
    async with bridge.connect(asker, capacity=0) as client:
        await client.list_asks()
    assert "Traceback" not in bridge.log[before:]


@pytest.mark.lengthy
async def test_reading_a_large_ask_hundreds_of_times_at_once_does_not_cost_the_bridge_its_nats(
    bridge, asker, target
):
    before = len(bridge.log)
    async with bridge.connect(asker, capacity=0) as client:
        ask = await client.ask(target, "x" * 500_000, queue=True, wait_seconds=0)
        await client.cancel_ask(ask.request_id)
        args = {"request_id": ask.request_id, "open_only": True}
        found = await asyncio.gather(*(client.list_asks(**args) for _ in range(400)))
    assert found == [[]] * 400
    assert bridge.log[before:].count("NATS") == 0, bridge.log[before:]
    assert "nats-server" not in bridge.log[before:]


async def test_many_searches_of_large_history_at_once_do_not_cost_the_bridge_its_nats(bridge, asker, target):
    before = len(bridge.log)
    async with bridge.connect(asker, capacity=0) as client:
        for _ in range(6):
            await client.ask(target, "x" * 500_000, queue=True, wait_seconds=0)
        searches = (client.history(search="absent") for _ in range(80))
        pages = await asyncio.gather(*searches, return_exceptions=True)
    assert "Lost NATS" not in bridge.log[before:]
    assert [page.exchanges for page in pages] == [[]] * 80
