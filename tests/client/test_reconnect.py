"""What the client does when the network fails under it."""

import asyncio

import pytest
import pytest_asyncio

from bridge import Client, Stopped, Unreachable, connect
from bridge.client import connection, retries
from tests.harness.bridge import eventually, token
from tests.harness.transports import module_loop

from .proxy import Proxy

pytestmark = module_loop


@pytest_asyncio.fixture(loop_scope="module", params=["ws", "tcp", "nats"])
async def proxy(request, doors):
    async with Proxy(doors[request.param].url) as proxy:
        yield proxy


over_tcp = pytest.mark.parametrize("proxy", ["tcp"], indirect=True)


def through(proxy, name, **options):
    return connect(proxy.url, token=token(name), name=name, **options)


def session(client):
    return client._connection.ack["session_id"]


async def reconnected(client, before):
    await eventually(lambda: client.is_connected and session(client) != before)
    await client.list_agents()


class Worker:
    """An ask handler that answers when told to."""

    def __init__(self):
        self.runs, self.cancelled, self.go = [], [], asyncio.Event()

    async def __call__(self, ask):
        self.runs.append(ask)
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.cancelled.append(ask)
            raise
        return "done"


async def test_subscriptions_and_address_outlive_the_session(doors, proxy):
    async with through(proxy, "bob") as bob, doors["tcp"].connect("alice") as alice:
        topics, address, before = [], bob.address, session(bob)
        for pattern in ("t.kept", "t.dropped"):
            await bob.subscribe(pattern, lambda event: topics.append(event.topic))
        await bob.unsubscribe("t.dropped")
        proxy.cut()
        await reconnected(bob, before)
        await alice.publish("t.dropped")
        await alice.publish("t.kept")
        assert (await eventually(lambda: topics), bob.address) == (["t.kept"], address)


async def test_wait_is_resumed_and_the_ask_made_once(doors, proxy):
    async with through(proxy, "alice") as alice, doors["tcp"].connect("bob") as bob:
        bob.on_ask(worker := Worker())
        asking, before = asyncio.create_task(alice.ask(bob.address, "hi")), session(alice)
        await eventually(lambda: worker.runs)
        proxy.cut()
        await reconnected(alice, before)
        proxy.cut_at = b'"done"'
        worker.go.set()
        assert (await asking).answer == "done"
        assert (len(worker.runs), proxy.cut_at) == (1, None)


@over_tcp
async def test_wait_that_has_run_long_still_outlasts_an_outage(doors, proxy, monkeypatch):
    monkeypatch.setattr(retries, "_DEFAULT_WAIT_SECONDS", 0)
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 3)
    async with through(proxy, "alice") as alice, doors["tcp"].connect("bob") as bob:
        bob.on_ask(worker := Worker())
        asking = asyncio.create_task(alice.ask(bob.address, "hi"))
        await asyncio.wait([asking], timeout=3.1)
        proxy.cut()
        worker.go.set()
        assert (await asking).answer == "done"


async def test_ask_in_hand_runs_once_and_its_reply_survives_a_lost_receipt(doors, proxy):
    async with through(proxy, "bob") as bob, doors["tcp"].connect("alice") as alice:
        bob.on_ask(worker := Worker())
        await doors.seen(bob._connection.ack)
        asking, before = asyncio.create_task(alice.ask(bob.address, "hi")), session(bob)
        await eventually(lambda: worker.runs)
        proxy.cut()
        await reconnected(bob, before)
        proxy.cut_at = b'{"ok":true}'
        worker.go.set()
        assert (await asking).answer == "done"
        await eventually(lambda: not worker.runs[0].open)
        assert (len(worker.runs), worker.cancelled, proxy.cut_at) == (1, [], None)


async def test_what_happened_during_an_outage_is_made_up_for_after_it(doors, proxy):
    async with through(proxy, "bob") as bob, doors["tcp"].connect("alice") as alice:
        answered, withdrawn = Worker(), Worker()
        bob.on_ask(lambda ask: (answered if ask.message == "answer" else withdrawn)(ask))
        await doors.seen(bob._connection.ack)
        first, second = [await alice.ask(bob.address, text, wait_seconds=0) for text in ("answer", "no")]
        await eventually(lambda: answered.runs and withdrawn.runs)
        proxy.cut(stay_down=True)
        answered.go.set()
        await alice.cancel_ask(second.request_id)
        await eventually(lambda: proxy.attempts >= 3)
        proxy.down = False
        assert (await alice.wait_for_answer(first.request_id)).answer == "done"
        await eventually(lambda: withdrawn.cancelled)


async def test_connection_that_goes_silent_is_replaced(proxy, monkeypatch):
    for name in ("PING_SECONDS", "_PONG_SECONDS", "_NATS_SECONDS"):
        monkeypatch.setattr(connection, name, 0.5)
    async with through(proxy, "alice", wait=True) as alice:
        proxy.frozen, before = True, session(alice)
        await reconnected(alice, before)


@over_tcp
async def test_call_is_not_repeated_when_its_session_ends(doors, proxy):
    async with through(proxy, "alice") as alice, doors["tcp"].connect("bob") as bob:
        runs = []
        bob.on_call("once", lambda: runs.append(1) or "the result")
        proxy.cut_at = b"the result"
        with pytest.raises(Unreachable):
            await alice.call(bob.address, "once")
        await alice.list_agents()
        assert runs == [1]


async def test_connect_fails_fast_or_waits_as_asked(proxy):
    proxy.down = True
    with pytest.raises(Unreachable, match=r"Cannot reach the bridge at .*127\.0\.0\.1"):
        async with through(proxy, "alice"):
            pass
    client = Client(proxy.url, token=token("alice"), name="alice")
    waiting = asyncio.create_task(client.connected())
    await eventually(lambda: proxy.attempts >= 3)
    proxy.down = False
    await asyncio.wait_for(waiting, 20)
    await client.close()
    with pytest.raises(Stopped):
        await client.list_agents()


@over_tcp
async def test_ask_that_cannot_be_sent_is_unavailable_and_names_its_key(proxy, monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0.2)
    async with through(proxy, "alice") as alice:
        proxy.cut(stay_down=True)
        outcome = await alice.ask("bob", "hi", wait_seconds=0)
    assert outcome.status == "unavailable"
    assert outcome.idempotency_key in outcome.detail


@pytest.mark.parametrize("answer", [b"220 mail ready\n", b"7\n", b'{"type":"hello_ack"}\n'])
async def test_server_that_does_not_speak_acp_is_unreachable(answer):
    async def serve(reader, writer):
        await reader.readline()
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        with pytest.raises(Unreachable, match="does not speak ACP"):
            async with connect(f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}", token="t"):
                pass


async def test_client_closes_even_as_its_bridge_is_killed(start_bridge):
    bridge = start_bridge()
    async with asyncio.timeout(20), bridge.connect("alice") as client:
        bridge.kill()
    assert not client.is_connected


async def test_a_new_capacity_begins_a_new_session_at_once_and_is_no_outage(proxy):
    changes = []
    async with through(proxy, "bob") as bob:
        bob.on_connection(changes.append)
        before = session(bob)
        bob.set_capacity(0, description="Resting.")
        await reconnected(bob, before)
        (listed,) = (each for each in await bob.list_agents() if each.name == "bob")
        assert listed.description == "Resting." and not any(changes)
