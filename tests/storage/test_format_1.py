"""What format 1 stored opens whole. The files in v1/ never change, and neither may what is expected here.

A file's first line is its stream's config, and each other line is a message.
"""

import asyncio
import base64
import json
from pathlib import Path

import httpx
import nats
import pytest

from bridge import BridgeError, connect

from ..harness.bridge import BridgeProcess, eventually
from ..harness.nats import NatsServer
from .streams import stream_state

ADMIN = "the-admin-token-of-the-format-1-fixture"
# The open asks get older every day, and must not run out of time before they are looked at.
CENTURY_MS = 100 * 365 * 86_400_000


async def load(url, folder="v1", *, with_leases=True):
    """Put a saved store on the server.

    If `with_leases` is true, it keeps the killed bridge's leases, and the next bridge waits 10 s for them
    to lapse.
    """
    async with await nats.connect(url) as connection:
        for path in (Path(__file__).parent / folder).glob("*.jsonl"):
            first, *messages = map(json.loads, path.read_text(encoding="utf-8").splitlines())
            create = f"$JS.API.STREAM.CREATE.{first['stream']['name']}"
            answer = await connection.request(create, json.dumps(first["stream"]).encode(), timeout=20)
            assert "error" not in json.loads(answer.data), answer.data
            for message in messages:
                if ".lease." in message["subject"] and not with_leases:
                    continue
                data = base64.b64decode(message.get("base64", ""))
                if "json" in message:
                    data = json.dumps(message["json"], ensure_ascii=False, separators=(",", ":")).encode()
                await connection.jetstream(timeout=20).publish(
                    message["subject"], data, headers=message.get("headers")
                )


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    patience = dict.fromkeys(("queue_ttl_ms", "max_ask_ms"), CENTURY_MS)
    with NatsServer(directory / "nats") as server:
        asyncio.run(load(server.url))
        with BridgeProcess(directory / "bridge", server.url, admin_token=None, **patience) as bridge:
            yield bridge
    assert "Traceback" not in bridge.log, bridge.log
    assert "cannot read" not in bridge.log, bridge.log


@pytest.fixture(scope="module")
def found(bridge):
    """The exchanges by their message, as the stored admin token reads them before any test has run."""

    async def read():
        async with connect(bridge.ws_url, token=ADMIN) as admin:
            return {exchange.message: exchange async for exchange in admin.replay()}

    return asyncio.run(read())


def test_every_exchange_is_in_history(found):
    assert [(e.sender, e.to, e.message, e.status, e.answer or e.reason) for e in found.values()] == [
        ("alice", "bob", "Grüße, 世界", "ok", "Re: Grüße, 世界"),
        ("alice", "bob", "And then?", "ok", "Re: And then?"),
        ("alice", "bob", "Delegate.", "ok", "My part."),
        ("bob", "carol", "Your part?", "ok", "My part."),
        ("alice", "bob", "Read this.", "ok", "Summed up."),
        ("alice", "bob", "Fail.", "failed", "No such thing."),
        ("alice", "dave", "Never mind.", "cancelled", "alice cancelled the ask."),
        ("alice", "dave", "When you are back.", "pending", None),
        ("alice", "bob", "Take your time.", "pending", None),
        ("bob", "alice", "Which year?", "pending", None),
    ]
    child = found["Your part?"]
    assert child.parent_id == child.root_id == found["Delegate."].request_id


async def test_a_key_still_names_its_ask_and_a_conversation_goes_on(bridge, found):
    first = found["Grüße, 世界"]
    async with bridge.connect("alice", capacity=0) as alice, bridge.connect("carol", capacity=0) as carol:
        again = await alice.ask("bob", first.message, idempotency_key="greeting", queue=True, wait_seconds=0)
        assert again.status == "idempotency_conflict"
        again = await alice.ask("bob", first.message, idempotency_key="greeting", wait_seconds=0)
        assert (again.request_id, again.answer) == (first.request_id, first.answer)
        talk = {"conversation_id": first.conversation_id}
        assert (await carol.ask("bob", "Me too?", queue=True, **talk)).status == "unknown_conversation"
        await alice.ask("carol", "Join us.", queue=True, wait_seconds=0, **talk)
        turns = [turn.message async for turn in alice.replay(**talk)]
        assert turns == [first.message, "And then?", "Join us."]


async def test_files_open_for_the_same_readers(bridge, found):
    (sent,), (returned,) = found["Read this."].files, found["Read this."].answer_files
    assert (sent.name, returned.name) == ("notes.txt", "summary.bin")
    for name in ("alice", "bob"):
        async with bridge.connect(name, capacity=0) as reader:
            assert await reader.download(sent.id) == b"line one\nline two\n"
            assert await reader.download(returned.id) == b"\x00\xffsummary"
    async with bridge.connect("carol", capacity=0) as carol:
        with pytest.raises(BridgeError, match="You have no file"):
            await carol.download(sent.id)


async def test_open_asks_go_on_from_where_they_were(bridge, found):
    async def answer(ask):
        return f"attempt {ask.attempt}"

    begun, queued = found["Take your time."].request_id, found["When you are back."].request_id
    async with bridge.connect("alice", capacity=0) as alice:
        question = (await alice.wait_for_answer(begun, wait_seconds=20)).question
        assert question.message == "Which year?"
        assert (await alice.reply(question.request_id, "This one.")).ok
        assert (await alice.wait_for_answer(begun, wait_seconds=0)).note == "halfway"
        for name, instance, request_id, attempt in (("bob", "b1", begun, 2), ("dave", "d1", queued, 1)):
            async with bridge.connect(name, instance=instance) as bot:
                bot.on_ask(answer)
                assert (
                    await alice.wait_for_answer(request_id, wait_seconds=20)
                ).answer == f"attempt {attempt}"


def test_the_refusal_is_on_the_page(bridge):
    headers = {"Authorization": f"Bearer {ADMIN}"}
    page = httpx.get(f"{bridge.url}/ui/api/live", headers=headers, trust_env=False, timeout=20).json()
    assert ("alice", "nobody", "unknown_agent") in [
        (r["from"], r["to"], r["status"]) for r in page["refusals"]
    ]


@pytest.mark.lengthy
async def test_what_the_killed_bridge_left_behind_is_cleared_away(bridge):
    async def cleared():
        online = [agent.name for agent in await alice.list_agents() if agent.online]
        return not online and (await stream_state(bridge, "{}_UPLOADS")).messages == 0

    async with bridge.connect("alice", capacity=0) as alice:
        await eventually(cleared, 60)
