"""The credential is the identity, and only the parties to an ask can touch it."""

from bridge import connect
from tests.harness.asks import open_ask
from tests.harness.bots import mcp_tools, original_bot
from tests.harness.bridge import ADMIN_TOKEN


async def test_to_a_third_agent_an_ask_is_as_unknown_as_one_never_made(bridge, asker, target, third):
    async def probe(tools, request_id, conversation_id):
        results = [
            await tools.reply(request_id=request_id, answer="forged"),
            await tools.wait_for_answer(request_id=request_id, wait_seconds=0),
            await tools.cancel_ask(request_id=request_id),
            await tools.ask_agent(to=target, message="child", parent_id=request_id, wait_seconds=0),
            await tools.ask_agent(to=target, message="join", conversation_id=conversation_id, wait_seconds=0),
        ]
        assert [result["error"] for result in results] == ["unknown_request"] * 4 + ["unknown_conversation"]
        assert await tools.list_asks(request_id=request_id) == await tools.list_asks() == []
        return str(results).replace(request_id, "R").replace(conversation_id, "C")

    async with (
        mcp_tools(bridge, asker) as asking,
        mcp_tools(bridge, target) as replying,
        mcp_tools(bridge, third) as stranger,
        original_bot(bridge, target) as bot,
    ):
        wake = await open_ask(asking, bot, target)
        ids = wake["request_id"], wake["conversation_id"]
        never_made = await probe(stranger, "r-" + "0" * 24, "c-" + "0" * 24)
        assert await probe(stranger, *ids) == never_made
        assert await replying.reply(request_id=ids[0], answer="real") == {"ok": True}
        assert await probe(stranger, *ids) == never_made
        assert (await asking.wait_for_answer(request_id=ids[0]))["answer"] == "real"


async def test_asker_cannot_answer_and_target_cannot_collect_or_cancel(bridge, asker, target):
    async with (
        mcp_tools(bridge, asker) as asking,
        mcp_tools(bridge, target) as replying,
        original_bot(bridge, target) as bot,
    ):
        ask = {"request_id": (await open_ask(asking, bot, target))["request_id"]}
        assert (await asking.reply(**ask, answer="my own"))["error"] == "unknown_request"
        assert (await replying.wait_for_answer(**ask))["error"] == "unknown_request"
        assert (await replying.cancel_ask(**ask))["error"] == "unknown_request"
        assert (await asking.wait_for_answer(**ask, wait_seconds=0))["status"] == "pending"


async def test_from_is_stamped_by_the_bridge(bridge, asker, target, third):
    async with mcp_tools(bridge, asker) as tools, original_bot(bridge, target) as bot:
        wake = await open_ask(tools, bot, target, **{"from": third, "sender": third})
    assert wake["from"] == asker


async def test_admin_may_collect_and_cancel_but_not_answer(bridge, asker, target):
    async with (
        mcp_tools(bridge, asker) as tools,
        original_bot(bridge, target) as bot,
        connect(bridge.ws_url, token=ADMIN_TOKEN, capacity=0) as admin,
    ):
        request_id = (await open_ask(tools, bot, target))["request_id"]
        assert (await admin.reply(request_id, "forged")).error == "unknown_request"
        assert (await admin.wait_for_answer(request_id, wait_seconds=0)).status == "pending"
        assert (await admin.cancel_ask(request_id)).status == "cancelled"
        assert (await tools.wait_for_answer(request_id=request_id))["error"] == "cancelled"


async def test_both_parties_list_an_ask_with_long_text_cut_unless_it_is_named(bridge, asker, target):
    async with (
        mcp_tools(bridge, asker) as asking,
        mcp_tools(bridge, target) as replying,
        original_bot(bridge, target) as bot,
    ):
        done = await open_ask(asking, bot, target, "short")
        await replying.reply(request_id=done["request_id"], answer="yes")
        long = await open_ask(asking, bot, target, "é" * 50_000)
        for tools in (asking, replying):
            first, second = await tools.list_asks()
            assert first.items() >= {**done, "to": target, "status": "ok"}.items()
            assert (second["status"], second["truncated"]) == ("pending", True)
            assert 0 < len(second["message"]) < 5000
            assert await tools.list_asks(open_only=True) == [second]
            (whole,) = await tools.list_asks(request_id=long["request_id"])
            assert whole["message"] == long["message"] and "truncated" not in whole
