"""`scripts/benchmark neighbours`: its callers reach every door, and a row that does not hold fails it."""

import asyncio
from collections import Counter
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from benchmarks.neighbours import malformed
from benchmarks.neighbours.__main__ import Bystander, measure
from benchmarks.neighbours.doors import DOORS, GREEDY, NEWCOMER, Place, call_as_newcomer, caller, client_for
from benchmarks.neighbours.rows import Row, conclude
from benchmarks.poster import Connection
from benchmarks.rigs import reverse
from tests.harness.bridge import BridgeProcess, agent

HOLDS = Row(
    title="Mild",
    door="ACP",
    told={"ok": 3},
    proof="ok",
    cpu_seconds=1,
    calls=9,
    failures=0,
    p99_seconds=[0.1, 0.2],
    newcomer_seconds=0.3,
    growth_mb=10,
)


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    agents = [agent(name) for name in (GREEDY, NEWCOMER, "bot", *DOORS)]
    with BridgeProcess(tmp_path_factory.mktemp("bridge"), agents=agents) as bridge:
        yield Place(bridge.port, 0, bridge.settings["nats"]["port"], "")


@pytest.fixture
def http_connections(monkeypatch):
    opened = []

    class Counted(Connection):
        def connection_made(self, transport):
            opened.append(self)
            super().connection_made(transport)

    monkeypatch.setattr("benchmarks.poster.Connection", Counted)
    return opened


@pytest.mark.parametrize("door", DOORS)
async def test_connected_bystander_is_answered_and_a_malformed_ask_is_refused(place, door, http_connections):
    async with client_for(place, "ACP", "bot") as bot, caller(place, door, door) as call:
        bot.on_ask(reverse)
        bystander, told = Bystander(call), Counter()
        await bystander.begin()
        http_connections.clear()
        await bystander.go_on(lambda: bystander.took)
        assert http_connections == []
        await malformed.flood(place, door, told, 2, [b'"a', b"[0]"])
    assert (len(bystander.took), bystander.failures, told) == (3, 0, {"refused": 2})


async def test_newcomer_is_answered_on_a_new_connection_each_time(place, http_connections):
    async with client_for(place, "ACP", "bot") as bot:
        bot.on_ask(reverse)
        newcomer = Bystander(partial(call_as_newcomer, place))
        await newcomer.begin()
        http_connections.clear()
        await newcomer.go_on(lambda: newcomer.took)
    assert (len(newcomer.took), newcomer.failures, len(http_connections)) == (3, 0, 3)


async def test_row_has_the_newcomers_failure_and_its_slowest_call(monkeypatch):
    troubles = ["slow refusal"]

    async def call_with_trouble(place, operation, **arguments):
        if operation == "wait_for_answer" and troubles:
            await asyncio.sleep(0.5)
            return {"status": troubles.pop()}
        return await call_as_newcomer(place, operation, **arguments)

    monkeypatch.setattr("benchmarks.neighbours.__main__.call_as_newcomer", call_with_trouble)
    row = await measure("headers", "HTTP", SimpleNamespace(server="newest", seconds=10))
    assert row.failures == 1 and row.newcomer_seconds > 0.4


def test_newcomers_longest_wait_is_printed_and_can_make_its_row_the_worst(capsys):
    conclude([HOLDS, replace(HOLDS, title="Crowd", newcomer_seconds=2.5)])
    printed = capsys.readouterr().out
    assert "A newcomer waited 2.5 s at most: Crowd, on ACP." in printed and "at 83% of a limit" in printed


def test_worst_row_is_the_one_nearest_to_a_limit(capsys):
    large = replace(HOLDS, title="Large", growth_mb=120)
    conclude([HOLDS, large, replace(HOLDS, title="Slow", p99_seconds=[0.7])])
    printed = capsys.readouterr().out
    assert "at 80% of a limit" in printed and printed.endswith(f"{large}\n")


@pytest.mark.parametrize(
    "change",
    [
        {"failures": 1},
        {"p99_seconds": [0.1, 1]},
        {"newcomer_seconds": 3},
        {"growth_mb": 150},
        {"told": {"unauthorized": 3}},
    ],
)
def test_row_that_does_not_hold_is_the_worst_and_fails_the_run(capsys, change):
    with pytest.raises(SystemExit, match="1 of 2 missed"):
        conclude([replace(HOLDS, growth_mb=140), replace(HOLDS, **change)])
    assert "**missed" in capsys.readouterr().out
