"""A nats-server with no room left."""

import asyncio
from contextlib import ExitStack

import pytest

from bridge import BridgeError

from ..harness.bridge import BridgeProcess, eventually
from ..harness.nats import NatsServer
from .streams import jetstream

pytestmark = pytest.mark.lengthy

LARGE = "x" * 100_000


def limit_store(server, size):
    text = server.config.read_text().partition("jetstream {")[0]
    server.config.write_text(f'{text}jetstream {{\n store_dir: "nats-data"\n max_file_store: {size}\n}}\n')


@pytest.fixture
def small(tmp_path):
    """`small(size, count)` starts a server with a store of that size, and bridges on it."""

    def start(size, count=1):
        server = NatsServer(tmp_path / "nats")
        limit_store(server, size)
        stack.enter_context(server)
        bridges.extend(
            stack.enter_context(BridgeProcess(tmp_path / str(n), server.url)) for n in range(count)
        )
        return server, *bridges

    bridges = []
    with ExitStack() as stack:
        yield start
    for bridge in bridges:
        assert "Traceback" not in bridge.log, bridge.log


def ask_once(client, message):
    """Without the client's own retries."""
    return client.call(
        "$bridge", "ask_agent", {"to": "dave", "message": message, "queue": True, "wait_seconds": 0}
    )


async def fill(client):
    accepted = []
    while (outcome := await ask_once(client, LARGE))["status"] == "pending":
        accepted.append(outcome["request_id"])
        assert len(accepted) < 200
    assert (outcome["status"], "storage is full" in outcome["detail"]) == ("unavailable", True)
    return accepted


async def takes_asks(client):
    return (await ask_once(client, "room?"))["status"] == "pending"


@pytest.mark.parametrize("size", ["2MB", "10MB"])
async def test_a_full_store_refuses_asks_but_ends_open_ones_across_a_restart_and_recovers(small, size):
    server, first, second = small(size, 2)
    async with first.connect("alice") as alice, second.connect("carol") as carol:
        accepted = await fill(alice)
        assert len(accepted) >= 10
        assert not await takes_asks(carol)
        with pytest.raises(BridgeError, match="storage is full"):
            await carol.upload(b"x")
        await first.restart()
        assert not await takes_asks(alice)

        async def answer(ask):
            return f"{ask.request_id} {'y' * 2000}"

        async with first.connect("dave") as dave:
            dave.on_ask(answer)
            for request_id in accepted:
                assert (await alice.wait_for_answer(request_id, wait_seconds=30)).answer[:26] == request_id
        assert not await takes_asks(alice)

        await asyncio.to_thread(server.stop)
        limit_store(server, "100MB")
        await asyncio.to_thread(server.start)
        for client in (alice, carol):
            await eventually(lambda client=client: takes_asks(client), 40)
    assert second.log.count("NATS storage is full, so") == second.log.count("has room again") == 1


async def test_with_even_the_reserve_gone_a_reply_is_unavailable_until_there_is_room(small):
    _, bridge = small("8MB")
    async with bridge.connect("alice") as alice, jetstream(bridge) as js:
        request_id = (await ask_once(alice, "first"))["request_id"]
        await js.add_stream(name="NEIGHBOUR", subjects=["neighbour"])

        async def exhausted():
            try:
                while True:
                    await js.publish("neighbour", LARGE.encode())
            except Exception as error:
                assert "insufficient resources" in str(error) or "503" in str(error), error
            return (await js.stream_info("NEIGHBOUR")).state.bytes > 8_000_000 and "is full" in bridge.log

        await eventually(exhausted)
        await bridge.restart()
        async with bridge.connect("dave", capacity=0) as dave:
            await exhausted()
            reply = {"request_id": request_id, "answer": "done"}
            assert (await dave.call("$bridge", "reply", reply))["error"] == "unavailable"
            assert (await alice.wait_for_answer(request_id, wait_seconds=0)).status == "pending"
            await js.delete_stream("NEIGHBOUR")
            assert (await dave.call("$bridge", "reply", reply))["ok"]
        assert (await alice.wait_for_answer(request_id)).answer == "done"
        await eventually(lambda: takes_asks(alice))


async def test_a_file_that_overfills_the_store_is_dropped_and_asks_go_on(small):
    _, bridge = small("8MB")
    async with bridge.connect("alice") as alice:
        with pytest.raises(BridgeError, match="storage is full"):
            await alice.upload(b"x" * 10_000_000)
        await eventually(lambda: takes_asks(alice))
        assert await alice.download(await alice.upload(b"small")) == b"small"
