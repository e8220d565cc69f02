"""Stubs open whole, as does an erasure that a crash cut short. The files in v1-erased/ never change."""

from ..harness.bridge import BridgeProcess
from ..harness.nats import NatsServer
from .test_format_1 import load


async def test_erased_exchanges_stay_erased_and_a_repeat_finishes_the_one_that_was_cut_short(tmp_path):
    def stored():
        return b"".join(path.read_bytes() for path in server.directory.rglob("*.blk"))

    with NatsServer(tmp_path / "nats") as server:
        await load(server.url, "v1-erased")
        with BridgeProcess(tmp_path / "bridge", server.url) as bridge:
            async with bridge.connect("alice") as alice, bridge.admin() as admin:
                first, second = (await alice.history()).exchanges
                for turn in (first, second):
                    assert (turn.sender, turn.to, turn.status, turn.erased) == ("alice", "bob", "ok", True)
                    assert (await alice.wait_for_answer(turn.request_id)).status == "unknown_request"
                retried = await alice.ask("bob", "Use this.", queue=True, idempotency_key="erased")
                assert retried.status == "unknown_request"

                assert b"hunter2" in stored()
                erased = await admin.erase(first.conversation_id)
                assert (erased.ok, erased.erased) == (True, [first.request_id, second.request_id])
                assert b"hunter2" not in stored()
    assert "Traceback" not in bridge.log and "cannot read" not in bridge.log, bridge.log
