"""A store that has lost the end of history."""

import asyncio
import os

from ..harness.bridge import BridgeProcess


async def test_ask_whose_outcome_was_cut_off_is_reported_and_does_not_run_again(tmp_path):
    runs = []

    async def answer(ask):
        runs.append(ask.message)
        return "done"

    async def ask(message, key):
        async with bridge.connect("alice", capacity=0) as alice, bridge.connect("bob", instance="b") as bob:
            bob.on_ask(answer)
            return await alice.ask("bob", message, idempotency_key=key)

    with BridgeProcess(tmp_path) as bridge:
        assert (await ask("first", "k")).ok
        await asyncio.to_thread(bridge.stop)
        (block,) = bridge.data_dir.glob("**/HERMES_HISTORY/msgs/*.blk")
        os.truncate(block, block.stat().st_size - 20)
        await bridge.restart()
        outcome = await ask("first", "k")
        assert outcome.status == "failed" and "lost its outcome" in outcome.reason
        assert f"lost the outcome of ask {outcome.request_id}" in bridge.log
        assert (await ask("second", "other")).ok
    assert runs == ["first", "second"]
