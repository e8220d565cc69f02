import asyncio
import json
import signal
import time
from contextlib import asynccontextmanager
from datetime import datetime

import pytest

from bridge.cli.watching.history import moment

from ..harness.bridge import ADMIN_TOKEN, COMMAND, BridgeProcess, environment
from ..harness.store import ask_record, end_record, store_of


async def test_json_is_one_exchange_a_line_oldest_first(shared_bridge, store):
    first, second = ask_record("one\ntwo"), ask_record("three", "bob", "carol")
    await store.write([first, second, end_record(second, status="timeout"), end_record(first, "")])
    done = await shared_bridge.cli("history", "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert lines[0] == {
        "conversation_id": first.conversation_id,
        "request_id": first.request_id,
        "from": "alice",
        "to": "bob",
        "message": "one\ntwo",
        "status": "ok",
        "answer": "",
        "started_at": first.started_at,
        "ended_at": first.started_at + 40,
    }
    assert [line.get("error") for line in lines] == [None, "timeout"]


async def test_options_reach_the_bridge(shared_bridge, store):
    now = int(time.time() * 1000)
    asks = [ask_record("vpn stale", started_at=now - 7_300_000), ask_record("vpn other", "alice", "carol")]
    asks += [ask_record(text) for text in ("vpn 1", "vpn 2", "vpn 3", "printer")]
    await store.answered(asks)
    filters = ["--since", "2h", "--agent", "alice", "--agent", "bob", "--search", "VPN", "--status", "ok"]
    for more, wanted in ([], ["vpn 1", "vpn 2", "vpn 3"]), (["--last", "2"], ["vpn 2", "vpn 3"]):
        done = await shared_bridge.cli("history", "--json", *filters, *more)
        assert [json.loads(line)["message"] for line in done.stdout.splitlines()] == wanted
    unseen = await shared_bridge.cli("history", "--conversation", asks[0].conversation_id, name="dave")
    assert (unseen.returncode, unseen.stdout, unseen.stderr) == (0, b"", b"No exchange matches.\n")


async def test_agent_text_can_neither_drive_the_terminal_nor_pass_for_an_exchange(shared_bridge, store):
    await store.answered([ask_record("\x1b]0;owned\x07\x9b2J\rhi\n2026-01-01 00:00:00  a -> b  ok")])
    text = (await shared_bridge.cli("history")).stdout.decode()
    heading, *rest = text.strip().split("\n")
    assert "alice -> bob  ok" in heading
    assert [line[:4] for line in rest] == ["  > ", "  > ", "  < ", "  < "]
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2026-03-30T14:30:00Z", 1_774_881_000),
        ("2026-03-30 16:30+02:00", 1_774_881_000),
        ("1774881000", 1_774_881_000),
        ("1774881000000", 1_774_881_000),
        ("2026-03-30", datetime(2026, 3, 30).timestamp()),
        ("99999w", 0),
    ],
)
def test_time_is_a_date_or_a_timestamp(text, seconds):
    assert moment(text) == seconds * 1000


async def test_time_that_cannot_be_read_is_refused_with_examples(shared_bridge):
    done = await shared_bridge.cli("history", "--since", "tuesday")
    assert done.returncode == 2
    assert b"'tuesday' is not a time" in done.stderr and b"2h" in done.stderr


@asynccontextmanager
async def following(bridge):
    env = environment(HERMES_BRIDGE_URL=bridge.url, HERMES_BRIDGE_TOKEN=ADMIN_TOKEN)
    process = await asyncio.create_subprocess_exec(
        *COMMAND, "history", "--follow", "--json", stdout=asyncio.subprocess.PIPE, env=env
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


@pytest.mark.lengthy
async def test_follow_has_no_gap_or_repeat_across_a_restart_of_bridge_and_nats(tmp_path):
    async def read(count):
        lines = [await asyncio.wait_for(process.stdout.readline(), 60) for _ in range(count)]
        return [json.loads(line)["message"] for line in lines]

    with BridgeProcess(tmp_path) as bridge:
        async with bridge.connect("alice") as alice, bridge.connect("bob", capacity=0) as bob:

            async def ask(message):
                return (await alice.ask("bob", message, queue=True, wait_seconds=0)).request_id

            await bob.reply(await ask("before"), "yes")
            across = await ask("open across the restart")
            async with following(bridge) as process:
                assert await read(1) == ["before"]
                await bob.reply(await ask("live"), "yes")
                assert await read(1) == ["live"]
                process.send_signal(signal.SIGSTOP)  # so that it surely misses what follows
                await bridge.restart()
                await bob.reply(across, "yes")
                async with store_of(bridge) as store:
                    await store.answered([ask_record(str(number)) for number in range(1200)])
                process.send_signal(signal.SIGCONT)
                assert await read(1201) == ["open across the restart", *map(str, range(1200))]
                await bob.reply(await ask("after"), "yes")
                assert await read(1) == ["after"]
                process.send_signal(signal.SIGINT)
                assert await asyncio.wait_for(process.stdout.read(), 20) == b""
                assert await process.wait() == 0
