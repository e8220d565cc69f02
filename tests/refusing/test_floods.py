"""Many dear requests at once: each is let go when it is refused, and they leave the loop to others."""

import asyncio
import gc
import json
import tracemalloc
from unittest.mock import patch

import pytest

from bridge.edge.mcp import shortcut
from bridge.relay.limits import parsing
from bridge.relay.limits.parsing import SMALL_BYTES, ParsingTurns
from tests.harness.bots import original_bot
from tests.harness.transports import module_loop

from .costs import Case, answering, call_of, no_collector
from .test_costs import ASK, DOORS, greeting, posting, rpc
from .worst import HOLE, filled, places_in

pytestmark = module_loop

SIZE = 100_000  # nested lists of this size are parsed into 4 MB


@pytest.mark.parametrize("name", DOORS)
async def test_refused_request_is_freed_without_the_collector(doors, name):
    path, headers, example = DOORS[name]
    send = posting(doors, path, **headers)
    await send(json.dumps(example).encode())  # the first loads the door
    kept = {}
    for template in places_in(example):
        data = Case(template, "nested lists", SIZE).data
        with no_collector():
            tracemalloc.start()
            try:
                await send(data)
                await send(b"{}")  # by its end, the first request's tasks are over
                kept[json.dumps(template)] = tracemalloc.get_traced_memory()[0]
            finally:
                tracemalloc.stop()
        gc.collect(0)
    assert {template: size for template, size in kept.items() if size > 10 * SIZE} == {}


async def test_every_door_takes_a_turn_before_it_parses(doors):
    def large(template):
        return Case(template, "nested lists", SIZE).data

    allowances = doors.plain.relay.allowances
    async with doors["tcp"].raw("alice", capacity=0) as session, original_bot(doors, "alice") as bot:

        async def beat(data):
            await bot.socket.send(data, text=True)

        own = allowances["alice"].parsing
        ways = [
            *((posting(doors, path, **headers), own, HOLE) for path, headers, _ in DOORS.values()),
            (answering(session), own, call_of("ask_agent", ASK | {"message": HOLE})),
            (beat, own, {"type": "heartbeat", "request_id": HOLE}),
            (greeting(doors["tcp"]), allowances.parsing_hellos, {"type": "hello", "working": HOLE}),
        ]
        for send, turns, template in ways:
            sizes = asyncio.Queue()
            with patch.object(turns, "take", sizes.put):
                await send(large(template))
                assert await asyncio.wait_for(sizes.get(), 20) >= len(large(template))


@pytest.mark.parametrize("name", ["api", "mcp", "a2a", "openai"])
async def test_refusal_lets_others_run_and_a_plain_answer_does_not_wait(doors, name):
    path, headers, _ = DOORS[name]
    send = posting(doors, path.replace("nobody", "bob"), mcp_protocol_version="2025-11-25", **headers)
    ask, message = {"to": "bob", "message": HOLE}, {"messageId": "m", "role": "ROLE_USER"}
    template = {
        "api": ask,
        "mcp": rpc("tools/call", {"name": "ask_agent", "arguments": ask}),
        "a2a": rpc("SendMessage", {"message": message | {"parts": [{"text": HOLE}]}}),
        "openai": {"model": "bob", "messages": [{"role": "user", "content": HOLE}]},
    }[name]

    async def answer(ask):
        return "Fine."

    async with doors["memory"].connect("bob") as bob:
        bob.on_ask(answer)
        with patch.object(doors.plain.relay.allowances["alice"], "let_others_run") as pause:
            for text in (b'"never ends', b"[0]"):
                await send(filled(template, text))
                pause.assert_awaited()
                pause.reset_mock()
            with patch.object(shortcut, "QUICK_SECONDS", 60):
                assert b"Fine." in await send(filled(template, b'"%s?"' % name.encode()))
            pause.assert_not_awaited()


@pytest.mark.parametrize(("took", "rests"), [(0.25, [0.5]), (3600, [2]), (0.001, [])])
async def test_long_turn_is_followed_by_a_rest_that_small_input_does_not_wait_for(took, rests):
    turns, loop, timers = ParsingTurns(), asyncio.get_running_loop(), []
    with patch.object(parsing, "time") as clock, patch.object(parsing, "asyncio") as own_asyncio:
        own_loop = own_asyncio.get_running_loop.return_value
        own_loop.call_soon, own_loop.call_later = loop.call_soon, lambda *timer: timers.append(timer)
        clock.monotonic.return_value = 0
        await turns.take(SIZE)
        clock.monotonic.return_value = took
        second = asyncio.create_task(turns.take(SIZE))
        for _ in range(10):
            await turns.take(SMALL_BYTES - 1)
            await asyncio.sleep(0)
        assert [seconds for seconds, *_ in timers] == rests
        assert second.done() == (not rests)
        for _, release, size in timers:
            release(size)
        await asyncio.wait_for(second, 20)
