"""Removing an agent, at run time or from the file, on two bridges."""

import asyncio
import random

import pytest

from ..harness.asks import bare_session
from ..harness.bridge import NAMES, agent, token
from .team import echo, is_evicted

ALICE = token("alice")


class AtRunTime:
    def __init__(self, one, other):
        self.one, self.other = one, other

    async def add(self, name):
        return await self.one.add(name)

    async def remove(self, name):
        assert (await self.other.admin("remove_agent", name=name))["ok"]


class InTheFile(AtRunTime):
    async def add(self, name):
        await self._load([*NAMES, name])
        return token(name)

    async def remove(self, name):
        await self._load(NAMES)

    async def _load(self, names):
        for door in (self.one, self.other):
            await door.reload(agents=list(map(agent, names)))


@pytest.fixture(params=[AtRunTime, InTheFile])
def team(request, one, other):
    return request.param(one, other)


async def test_removal_ends_its_sessions_and_its_open_asks_in_both_directions(team, one, other, name):
    secret, taken = await team.add(name), asyncio.Event()

    async def hold(ask):
        taken.set()
        await asyncio.Event().wait()

    async with one.connect(secret, capacity=1) as bot, bare_session(other.bridge, "bob") as bob:
        bot.on_ask(hold)
        in_hand, queued = [await other.queue(ALICE, name) for _ in range(2)]
        at_bob, for_dave = [await one.queue(secret, to) for to in ("bob", "dave")]
        await asyncio.wait_for(taken.wait(), 20)
        assert (await bob.next("ask"))["request_id"] == at_bob

        await team.remove(name)

        assert await is_evicted(bot)
        assert (await bob.next("cancel"))["request_id"] == at_bob
    for request_id in (in_hand, queued, at_bob, for_dave):
        outcome = await one.outcome(request_id)
        assert (outcome["status"], outcome["detail"]) == ("cancelled", f"{name} was removed from the bridge.")
    assert (await one.call(ALICE, "ask_agent", to=name, message="?", queue=True))["status"] == "unknown_agent"


async def test_later_agent_of_that_name_sees_nothing_of_the_earlier_one(team, one, other, name):
    secret, notes = await team.add(name), [{"name": "a.txt", "text": "private"}]
    keyed = {"to": "bob", "message": "?", "queue": True, "idempotency_key": "k", "text_files": notes}

    async with one.bridge.connect("bob") as bob, one.connect(secret, description="The first.") as first:
        bob.on_ask(echo)
        first.on_ask(echo)
        made = await one.call(secret, "ask_agent", **keyed)
        conversation = {"conversation_id": made["conversation_id"]}
        await one.call(secret, "ask_agent", to="bob", message="More.", **conversation)
        sent = await one.call(ALICE, "ask_agent", to=name, message="Private.", text_files=notes)
        files = [one["files"][0]["id"] for one in await other.call(secret, "list_asks") if one.get("files")]
        assert len(files) == 2 and (made["status"], sent["status"]) == ("ok", "ok")
        await first.close()
        waiting = await one.queue(ALICE, name)

        await team.remove(name)
        secret = await team.add(name)

        listed = (await other.listed())[name]
        assert (listed["description"], listed["last_seen"]) == ("", None)
        assert await other.call(secret, "list_asks") == []
        for query in ({}, conversation, {"request_id": sent["request_id"]}, {"since": 1, "order": "ended"}):
            page = await other.call(secret, "history", **query)
            assert page["exchanges"] == [] and (not query.keys() - {"since", "order"} or not page["cursor"])
        for operation in ("wait_for_answer", "watch_ask", "cancel_ask"):
            result = await other.call(secret, operation, request_id=made["request_id"])
            assert result["status"] == "unknown_request"
        assert "status" not in await other.call(secret, "reply", request_id=waiting, answer="Mine.")
        for options, status in (
            (conversation, "unknown_conversation"),
            ({"follows": made["request_id"]}, "unknown_request"),
        ):
            assert (await other.call(secret, "ask_agent", to="bob", message="?", **options))[
                "status"
            ] == status
        for file_id in files:
            assert (await other.post(secret, "download_chunk", id=file_id)).status_code == 404
            assert (await other.call(secret, "delete_file", id=file_id))["error"] == "unknown_file"

        again = await other.call(secret, "ask_agent", **keyed)
        assert again["status"] == "ok" and again["request_id"] != made["request_id"]
        (own,) = (await one.call(secret, "history"))["exchanges"]
        assert (await one.post(secret, "download_chunk", id=own["files"][0]["id"])).status_code == 200
    assert (await one.outcome(waiting))["status"] == "cancelled"
    assert len((await one.admin("history", agent=name))["exchanges"]) == 5
    await team.remove(name)


async def test_replies_that_race_a_removal_give_each_ask_one_outcome(one, other, name):
    dice = random.Random(1)

    async def later(seconds, work):
        await asyncio.sleep(seconds)
        return await work

    for lead in (0, 0.01, 0.05):
        secret = await one.add(name)
        asks = [await one.queue(secret, "carol") for _ in range(15)]
        replies = (
            later(dice.uniform(0, 0.08), one.call(token("carol"), "reply", request_id=each, answer="!"))
            for each in asks
        )
        removed, *receipts = await asyncio.gather(
            later(lead, other.admin("remove_agent", name=name)), *replies
        )
        assert removed["ok"]
        for request_id, receipt in zip(asks, receipts, strict=True):
            told = {(await door.outcome(request_id))["status"] for door in (one, other)}
            assert told == {"ok" if receipt["ok"] else "cancelled"}


async def test_bridge_that_merely_lacks_a_name_ends_none_of_its_asks(one, other, name):
    await one.reload(agents=[agent(each) for each in (*NAMES, name)])
    to_it, from_it = await one.queue(ALICE, name), await one.queue(token(name), "dave")
    await other.reload(agents=[agent(each) for each in NAMES])
    async with other.bridge.connect("dave") as dave, one.bridge.connect(name) as bot:
        dave.on_ask(echo)
        bot.on_ask(echo)
        assert [(await other.outcome(each))["status"] for each in (to_it, from_it)] == ["ok", "ok"]
    await one.reload(agents=[agent(each) for each in NAMES])


async def test_ask_that_the_rules_no_longer_allow_is_ended_in_place_of_being_delivered(one, name):
    pushed, polled = await one.add(name), await one.add(f"{name} 2", mailbox=True)
    barred = [await one.queue(ALICE, to) for to in (name, f"{name} 2")]
    allowed = [await one.queue(token("bob"), to) for to in (name, f"{name} 2")]
    await one.reload(acl=[{"from": "bob", "to": "*", "actions": ["ask"]}])
    try:
        async with one.connect(pushed) as bot:
            got = []
            bot.on_ask(lambda ask: got.append(ask.request_id) or echo(ask))
            assert (await one.outcome(allowed[0]))["status"] == "ok"
        got += [ask["request_id"] for ask in await one.call(polled, "list_asks", open_only=True)]
        assert got == allowed
        for request_id in barred:
            outcome = await one.outcome(request_id)
            assert outcome["status"] == "cancelled" and "No access rule lets alice ask" in outcome["detail"]
    finally:
        await one.reload(acl=None)


async def test_reload_of_a_file_that_has_lost_its_agents_key_removes_nobody(one):
    agents = one.bridge.settings.pop("agents")
    await one.reload("write `agents: []`")
    assert await one.accepts(ALICE)
    await one.reload(agents=agents)


async def test_unknown_name_is_refused_with_the_nearest(one):
    refused = await one.admin("remove_agent", name="alcie")
    assert refused["error"] == "unknown_agent" and "Did you mean 'alice'?" in refused["detail"]
