"""An agent's reads cost by its own asks, and show the same whatever has become of the index."""

import asyncio
import random
import secrets
from contextlib import aclosing

import pytest

from bridge.config import Config
from bridge.config.settings import Nats
from bridge.nats.cursor import collect
from bridge.nats.errors import Rejected
from bridge.store.bus import Bus
from bridge.store.history import parties
from bridge.store.history.stream import COPY_OF, PARTIES, is_between, parties_of

from ..a2a_door.peers import Rpc, http
from ..harness.bridge import agent, eventually, token
from ..harness.nats import NatsServer
from ..harness.store import Store, ask_record, end_record, store_of
from .conftest import as_admin, paged

READERS = (["alice"], ["rare bot"], ["bob", "rare bot"], ["alice", "bob"], ["nobody"])
TRIMS_SOONER = "from bridge.store.history import retention; retention.CONFIRM_SECONDS = 1"


@pytest.fixture(scope="module")
def nats_server(tmp_path_factory):
    """It does not sync, as thousands of synced writes would take long."""
    server = NatsServer(tmp_path_factory.mktemp("nats"))
    server.config.write_text(server.config.read_text().replace("sync_interval: always", ""))
    with server:
        yield server


async def indexed_through(bus):
    stored = await bus.js.last(bus.index.stream, bus.index.subject("party", "through"))
    return parties.Mark.decode(stored.data).through if stored else 0


async def test_no_read_of_a_quiet_agent_fetches_what_others_said(start_bridge, nats_server):
    bridge = start_bridge()
    async with store_of(bridge) as store:
        (own,) = await store.answered([ask_record("needle", "alice", "bob")])
        await store.answered([ask_record("hay " * 500, "carol", "bob") for _ in range(parties.BLOCK + 100)])

        async def is_indexed():
            return await indexed_through(store.bus) == 2 * parties.BLOCK

        await eventually(is_indexed)

    async with bridge.connect("alice", capacity=0) as alice, as_admin(bridge) as admin, http(bridge) as web:
        await web.post("/ui/api/session", content=token("alice"))

        async def history(client, **args):
            return [exchange.request_id for exchange in await paged(client, **args)]

        async def tasks():
            return [task["id"] for task in (await Rpc(web)("ListTasks"))["tasks"]]

        async def asks():
            return [ask.request_id for ask in await alice.list_asks()]

        async def page(path):
            return [one["request_id"] for one in (await web.get(f"/ui/api/{path}")).json()["exchanges"]]

        reads = {
            "ListTasks": tasks(),
            "list_asks": asks(),
            **{order: history(alice, order=order) for order in ("oldest", "newest", "ended", "changed")},
            "search": history(alice, search="needle"),
            "status": history(alice, status="ok"),
            "with a busy agent": history(alice, agent="bob"),
            "the admin's": history(admin, agent="alice", search="needle"),
            "the page": page("history"),
            "the page's state": page("state"),
        }
        for name, read in reads.items():
            before = nats_server.sent()
            assert await read == [own], name
            messages, size = (after - was for after, was in zip(nats_server.sent(), before, strict=True))
            # The tail is 200 records of 4,200. With their bodies it would be over 400 KB.
            assert messages < 400 and size < 150_000, (name, messages, size)


@pytest.fixture
async def bus(nats_server, monkeypatch):
    """It runs no loop, so a test says when pages are written."""
    monkeypatch.setattr(parties, "BLOCK", 50)
    config = Config(
        agents=[agent("alice")], nats=Nats(url=nats_server.url, prefix=f"t{secrets.token_hex(4)}")
    )
    bus = Bus(config, nats_server.url)
    try:
        await bus.open()
        yield bus
    finally:
        await bus.close()


async def fill(bus, dice, count=60):
    """Store asks, most with an outcome, and records of other kinds that name agents. Return the asks."""
    names = ["alice"] * 10 + ["bob"] * 10 + ["rare bot"]
    asks = [ask_record("hello", dice.choice(names), dice.choice(names)) for _ in range(count)]
    await Store(bus).write(asks[:1] + [one for ask in asks[1:] for one in (ask, end_record(ask))])
    for ask, kind in zip(asks, ["claim", "open"] * 3, strict=False):
        subject = bus.subjects.under("log", kind, ask.request_id, str(ask.order))
        await bus.js.append(subject, b"{}", {PARTIES: "alice bob"})
    return asks


async def catch_up(bus):
    while await bus.parties.add_block():
        pass


async def covered(bus):
    """Return how many records a reader need not scan."""
    sequences = (await bus.scanner.extent()).sequences
    stretches = bus.parties.stretches(["nobody"], sequences, backwards=False, with_outcomes=True)
    return sum([len(part) async for part, own in stretches if own is not None])


async def check_against_a_scan(bus, dice):
    history = bus.history
    records = await collect(bus.js, history.stream, headers_only=True)
    records = [stored for stored in records if history.is_ask(stored) or history.is_outcome(stored)]
    whole = (await bus.scanner.extent()).sequences
    for names in READERS:
        sequences, backwards = whole[dice.randrange(30) : -dice.randrange(30) or None], dice.random() < 0.5
        walk = bus.scanner.walk(sequences, names, backwards=backwards, with_outcomes=True, bodies=backwards)
        found, passed = [], []
        async with aclosing(walk):
            async for part, pairs in walk:
                here = [stored.seq for pair in pairs for stored in (pair.ask, pair.end) if stored]
                assert all(seq in part for seq in here)
                found += here
                passed += reversed(part) if backwards else part
        assert passed == list(reversed(sequences) if backwards else sequences)
        assert sorted(found) == [
            one.seq for one in records if one.seq in sequences and is_between(one, names)
        ]
        theirs = [one for one in records[::-1] if history.is_ask(one) and is_between(one, names[:1])]
        assert await bus.scanner.recent(names[0], 9) == [one.subject.split(".")[-1] for one in theirs[:9]]


async def erase(bus, asks):
    for ask in asks[1::3]:
        stubs = await bus.eraser.replace(ask.request_id)
        assert await bus.eraser.overwrite([stubs], [], lambda: None) == []


async def purge_around_an_open_ask(bus, asks):
    record = await bus.scanner.ask(asks[0].request_id)
    headers = {PARTIES: " ".join(parties_of(record)), COPY_OF: str(record.seq)}
    await bus.js.append(record.subject, record.data, headers)
    await bus.js.purge(bus.history.stream, before=130)


async def reuse_ids(bus, asks):
    await bus.js.purge(bus.history.stream, before=130)
    await Store(bus).write(asks[:20])


async def purge_the_pages(bus, _):
    await bus.js.purge(bus.index.stream, subject=bus.index.subject("party", ">"))


async def trim_too_much(bus, _):
    await bus.js.purge(bus.index.stream, before=(await bus.js.state(bus.index.stream))["last_seq"] - 5)


async def delete_the_index(bus, _):
    await bus.js.api(f"STREAM.DELETE.{bus.index.stream}")


async def replace_history(bus, _):
    await bus.js.api(f"STREAM.DELETE.{bus.history.stream}")
    await bus.history.ensure()
    await fill(bus, random.Random("another"), 150)


@pytest.mark.parametrize(
    "mishap",
    [
        erase,
        purge_around_an_open_ask,
        reuse_ids,
        purge_the_pages,
        trim_too_much,
        delete_the_index,
        replace_history,
    ],
)
async def test_reads_match_a_scan_and_the_index_mends_itself(bus, mishap):
    dice = random.Random(mishap.__name__)
    asks = await fill(bus, dice) + await fill(bus, dice)
    await check_against_a_scan(bus, dice)
    assert await bus.parties.add_block()
    await check_against_a_scan(bus, dice)
    await catch_up(bus)
    await mishap(bus, asks)
    await check_against_a_scan(bus, dice)
    await fill(bus, dice)
    if mishap is delete_the_index:
        with pytest.raises(Rejected):
            await bus.parties.add_block()
    await catch_up(bus)
    await check_against_a_scan(bus, dice)
    assert len((await bus.scanner.extent()).sequences) - await covered(bus) < parties.BLOCK


async def test_two_caretakers_leave_whole_pages(bus):
    dice = random.Random(2)
    await fill(bus, dice, 150)
    other = parties.PartyIndex(bus.js, bus.history, bus.index)
    while await indexed_through(bus) < 300:
        results = await asyncio.gather(bus.parties.add_block(), other.add_block(), return_exceptions=True)
        assert True in results and all(one in (True, False) or isinstance(one, Rejected) for one in results)
    await check_against_a_scan(bus, dice)
    assert await covered(bus) == 299


async def test_a_purge_between_the_pages_and_their_mark_hides_nothing(bus, monkeypatch):
    dice = random.Random(3)
    await fill(bus, dice)
    write_mark = bus.parties._write_mark

    async def after_a_purge(mark, *, after):
        if after:
            await purge_the_pages(bus, None)
        return await write_mark(mark, after=after)

    monkeypatch.setattr(bus.parties, "_write_mark", after_a_purge)
    with pytest.raises(Rejected):
        await bus.parties.add_block()
    await check_against_a_scan(bus, dice)


async def test_retention_trims_the_pages_with_history(start_bridge):
    bridge = start_bridge(prelude=TRIMS_SOONER)
    async with store_of(bridge) as store:
        bus = store.bus
        await store.answered([ask_record("hello") for _ in range(parties.BLOCK // 2)])

        async def index_holds(count):
            return (await bus.js.state(bus.index.stream))["messages"] == count

        await eventually(lambda: index_holds(4))  # a page for each of two agents, and a mark on either side
        await bus.js.purge(bus.history.stream)
        await eventually(lambda: index_holds(0))
