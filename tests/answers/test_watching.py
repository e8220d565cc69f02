"""Watching an answer as it is written."""

import asyncio
import random

import nats
import pytest

from bridge import BridgeError
from bridge.relay.answers import partials
from tests.harness.bridge import eventually
from tests.harness.transports import module_loop

pytestmark = module_loop
SETTINGS = {"ask_timeout_ms": 4000, "limits": {"max_message_bytes": 10_000}}


class Watcher:
    """Follows one ask by hand, and keeps the text."""

    def __init__(self, client, request_id):
        self.client, self.request_id = client, request_id
        self.text, self.update = "", {}

    async def step(self, **options):
        args = {"request_id": self.request_id, "cursor": self.update.get("cursor"), **options}
        self.update = await asyncio.wait_for(self.client.perform("watch_ask", args), 20)
        self.text = ("" if self.update["replace"] else self.text) + self.update["text"]
        return self.update

    async def until(self, text):
        while self.text != text:
            assert (await self.step())["status"] == "pending"


def piece(request_id, text, **more):
    return {"type": "partial", "request_id": request_id, "text": text, **more}


async def begun(alice, bob):
    request_id = (await alice.ask("bob", "Write.", wait_seconds=0)).request_id
    assert (await bob.receive())["request_id"] == request_id
    return request_id


@pytest.mark.parametrize("watching_on", ["ws", "tls"])
async def test_watcher_gets_each_piece_each_note_and_the_stored_answer(door, doors, watching_on):
    steps = asyncio.Queue()

    async def write(ask):
        while step := await steps.get():
            step(ask)
        return "Stored."

    async with doors[watching_on].connect("alice") as alice, door.connect("bob") as bob:
        bob.on_ask(write)
        watcher = Watcher(alice, (await alice.ask("bob", "Write.", wait_seconds=0)).request_id)
        while (await watcher.step())["state"] != "working":  # another bridge may hear of the claim late
            pass
        assert watcher.text == ""
        steps.put_nowait(lambda ask: ask.write("Ré"))
        await watcher.until("Ré")
        steps.put_nowait(lambda ask: ask.write("sumé 🙂"))
        await watcher.until("Résumé 🙂")
        assert (watcher.update["text"], watcher.update["state"]) == ("sumé 🙂", "working")
        steps.put_nowait(lambda ask: ask.progress("halfway"))
        assert (await watcher.step()).items() >= {"note": "halfway", "text": ""}.items()
        cursor = watcher.update["cursor"]
        assert (await watcher.step(wait_seconds=0.05))["cursor"] == cursor
        steps.put_nowait(lambda ask: ask.write("Again", replace=True))
        await watcher.until("Again")
        assert watcher.update["replace"]
        steps.put_nowait(None)
        assert [update.answer async for update in alice.watch(watcher.request_id)][-1] == "Stored."


async def test_late_watcher_gets_the_text_so_far_and_its_cursor_is_good_on_another_bridge(doors):
    async with (
        doors["ws"].connect("alice") as near,
        doors["tls"].connect("$admin") as far,
        doors["ws"].raw("bob") as bob,
    ):
        request_id = await begun(near, bob)
        for number in range(500):
            await bob.send(piece(request_id, f"{number} "))
        assert await bob.is_quiet()
        watcher, whole = Watcher(far, request_id), "".join(f"{number} " for number in range(500))
        await watcher.until(whole)
        assert watcher.update["text"] == whole
        await bob.send(piece(request_id, "end"))
        watcher.client = near
        await watcher.until(whole + "end")
        assert (watcher.update["text"], watcher.update["replace"]) == ("end", False)
        await near.cancel_ask(request_id)
        assert (await watcher.step())["status"] == "cancelled"


async def test_pieces_that_nobody_watches_are_neither_published_nor_stored(doors):
    js = doors.plain.relay.bus.js
    async with await nats.connect(doors.observer_url) as observer, doors["ws"].connect("alice") as alice:
        heard = await observer.subscribe("hermes.>")
        async with doors["ws"].raw("bob") as bob:
            request_id = await begun(alice, bob)
            before = [
                (await js.state(name))["last_seq"] for name in ("HERMES_HISTORY", "KV_HERMES_DEADLINES")
            ]
            for _ in range(300):
                await bob.send(piece(request_id, "unwatched"))
            assert await bob.is_quiet()
            after = [(await js.state(name))["last_seq"] for name in ("HERMES_HISTORY", "KV_HERMES_DEADLINES")]
            await bob.perform("reply", request_id=request_id, answer="Done.")
        while ".inbox." not in (message := await heard.next_msg(20)).subject:
            assert b"unwatched" not in message.data
    assert after[0] == before[0] and after[1] - before[1] < 5  # a heartbeat renews the entry now and then


@pytest.mark.lengthy
async def test_pieces_count_as_heartbeats(doors):
    async with doors["tls"].connect("alice") as alice, doors["ws"].raw("bob") as bob:
        request_id = await begun(alice, bob)
        for _ in range(20):
            await bob.send(piece(request_id, "."))
            assert (await alice.wait_for_answer(request_id, wait_seconds=0.25)).status == "pending"
        await alice.cancel_ask(request_id)


async def test_only_the_target_writes_and_only_the_asker_watches(door, doors):
    async with (
        doors["ws"].connect("alice") as alice,
        doors["ws"].raw("bob") as bob,
        door.raw("carol") as carol,
    ):
        request_id = await begun(alice, bob)
        for stranger in (request_id, "r-" + "0" * 24):
            assert (await carol.exchange(piece(stranger, "forged")))["code"] == "NOT_FOUND"
            assert (await carol.perform("watch_ask", request_id=stranger))["status"] == "unknown_request"
        assert (await bob.perform("watch_ask", request_id=request_id))["status"] == "unknown_request"
        assert (await Watcher(alice, request_id).step())["text"] == ""
        with pytest.raises(BridgeError, match="not one that watch_ask gave"):
            await alice.perform("watch_ask", {"request_id": request_id, "cursor": "1.2.x.y"})
        await alice.cancel_ask(request_id)


@pytest.mark.parametrize(
    ("limit", "value", "text", "code"),
    [
        ("BURST_FRAMES", 20, "x", "RATE_LIMITED"),
        ("MAX_AGENT_BYTES", 100, "x" * 30, "RATE_LIMITED"),
        ("BURST_FRAMES", 10_000, "x" * 3000, "TOO_LARGE"),
    ],
    ids=["flood", "agent's share", "too long"],
)
async def test_piece_over_a_limit_is_refused_once_and_leaves_no_hole(
    doors, monkeypatch, limit, value, text, code
):
    monkeypatch.setattr(partials, limit, value)
    monkeypatch.setattr(partials, "FRAMES_PER_SECOND", 5)
    async with doors["ws"].connect("alice") as alice, doors["ws"].raw("bob") as bob:
        request_id = await begun(alice, bob)
        pieces = [f"{number}{text}" for number in range(100)]
        for one in pieces:
            await bob.send(piece(request_id, one))
        error = await bob.receive()
        assert error["code"] == code and "replace" in error["message"]
        assert await bob.is_quiet()
        watcher = Watcher(alice, request_id)
        await watcher.step()
        assert watcher.text and "".join(pieces[:-1]).startswith(watcher.text)
        await watcher.step(wait_seconds=0.4)
        await bob.send(piece(request_id, "Anew", replace=True))
        await watcher.until("Anew")
        assert await bob.perform("reply", request_id=request_id, answer="Done.") == {"ok": True}


async def test_watcher_is_told_of_a_question(doors):
    async with doors["tls"].connect("alice", capacity=0) as alice, doors["ws"].raw("bob") as bob:
        watcher = Watcher(alice, await begun(alice, bob))
        await watcher.step()
        await bob.perform(
            "ask_agent", to="alice", message="Why?", parent_id=watcher.request_id, wait_seconds=0
        )
        while (await watcher.step())["status"] == "pending":
            pass
        assert watcher.update["question"]["message"] == "Why?"
        await alice.cancel_ask(watcher.request_id)


@pytest.mark.lengthy
async def test_real_clients_text_is_whole_through_reconnects_and_a_killed_bridge(start_bridge):
    bridges, dice = [await asyncio.to_thread(start_bridge) for _ in range(2)], random.Random(13)
    words, seen = [f"word{number} " for number in range(40)], [""]

    async def write(ask):
        for number, word in enumerate(words):
            ask.write(word)
            if number == 20:
                await asyncio.to_thread(bridges[0].kill)
                await bridges[0].restart()
            elif number % 10 == 5:
                await eventually(lambda number=number: seen[-1] == "".join(words[: number + 1]))
                await (await bob._connection.link()).close()
            await asyncio.sleep(dice.random() / 50)
        await eventually(lambda: seen[-1] == "".join(words))
        return "Done."

    async with bridges[0].connect("bob") as bob, bridges[1].connect("alice", capacity=0) as alice:
        bob.on_ask(write)
        asked = await alice.ask("bob", "Write.", queue=True, wait_seconds=0)
        async for update in alice.watch(asked.request_id):
            seen.append(("" if update.replace else seen[-1]) + update.text)
    assert update.answer == "Done."
    assert all("".join(words).startswith(text) for text in seen)
