"""The fields that format 1 has gained open whole. The files in v1-data/ never change, as those in v1/."""

import json

from bridge import Usage

from ..harness.bridge import BridgeProcess
from ..harness.nats import NatsServer
from .test_format_1 import CENTURY_MS, load

SCHEMA = {"required": ["line"]}


async def test_data_schemas_usage_media_types_and_a_released_claim_open_whole(tmp_path):
    settings = {"queue_ttl_ms": CENTURY_MS, "max_ask_ms": CENTURY_MS, "limits": {"max_unattended_asks": 2}}
    given = {"data": {"pr": 7, "a": None}, "answer_schema": SCHEMA, "metadata": {"trace": "t"}}

    async def answer(ask):
        assert (await dave.reply(ask.request_id, data={})).error == "invalid_answer"
        return {"line": ask.data["pr"], "attempt": ask.attempt}

    with NatsServer(tmp_path / "nats") as server:
        await load(server.url, "v1-data")
        with BridgeProcess(tmp_path / "bridge", server.url, **settings) as bridge:
            async with bridge.connect("alice", capacity=0) as alice:
                answered, queued = (await alice.history()).exchanges
                assert answered.model_dump(include=set(given)) == given
                assert json.dumps(answered.answer_data) == '{"z": 18446744073709551617, "line": 12}'
                assert answered.usage == Usage(input_tokens=3, output_tokens=40, cost_usd=0.25, model="m")
                (chart,) = answered.answer_files
                assert (chart.media_type, answered.answer_metadata) == ("image/png", {"masked": 1})
                assert (await alice.perform("download_chunk", {"id": chart.id}))["file"] == chart.model_dump()
                repeated = await alice.ask("bob", "Review this.", idempotency_key="review", **given)
                assert repeated.data == answered.answer_data

                assert queued.follows == answered.request_id
                assert (
                    await alice.ask("bob", "More.", queue=True, follows=queued.request_id)
                ).status == "loop"
                async with bridge.connect("dave", instance="another") as dave:
                    dave.on_ask(answer)
                    assert (await alice.wait_for_answer(queued.request_id)).data == {"line": 8, "attempt": 1}
    assert "Traceback" not in bridge.log and "cannot read" not in bridge.log, bridge.log
