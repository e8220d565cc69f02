"""What agents are told of each other, and mailboxes."""

import asyncio
import time

import pytest

from bridge import Client

from ..harness.asks import bare_session
from ..harness.bots import mcp_tools
from ..harness.bridge import agent, eventually, token
from .team import Door

SETTINGS = {
    "agents": [
        agent("alice"),
        agent("billing-bot", description="The operator's."),
        agent("billing-secret"),
        agent("maria", mailbox=True),
        agent("root", trusted=True),
    ],
    "acl": [
        {"from": "alice", "to": "billing-bot", "actions": ["ask"]},
        {"from": "alice", "to": "maria", "actions": ["message"]},
        {"from": "maria", "to": "Büro *", "actions": ["ask"]},
    ],
    "ask_timeout_ms": 3000,
    "queue_ttl_ms": 5000,
    "public_url": "https://Bridge.example.com:443/team",
}
ALICE, MARIA, ROOT = map(token, ("alice", "maria", "root"))


async def shown(door, name, check):
    async def entry():
        listed = (await door.listed())[name]
        return listed if check(listed) else None

    return await eventually(entry, 40)


async def test_list_has_the_caller_and_only_those_that_it_may_reach(one):
    async with mcp_tools(one.bridge, "alice") as tools:
        listed = await tools.list_agents()
    assert [(each["name"], each.get("you"), each["mailbox"]) for each in listed] == [
        ("alice", True, False),
        ("billing-bot", None, False),
        ("maria", None, True),
    ]
    assert list(await one.listed(token("billing-bot"))) == ["billing-bot"]
    assert list(await one.listed(ROOT)) == list(await one.listed())


async def test_misspelt_name_gets_the_nearest_of_those_that_the_caller_may_reach(one):
    async def detail(secret, to):
        return (await one.call(secret, "ask_agent", to=to, message="?"))["detail"]

    assert await detail(ALICE, "Billing-secrets") == (
        "No agent named 'Billing-secrets'. Did you mean 'billing-bot'? Known: billing-bot, maria."
    )
    assert "Did you mean 'billing-secret'?" in await detail(ROOT, "Billing-secrets")
    assert await detail(token("billing-bot"), "zzz") == "No agent named 'zzz'. Known: none."
    async with bare_session(one.bridge, "alice", capacity=0) as alice:
        await alice.send(type="message", to="mariah", payload=1)
        assert (await alice.next("error"))["message"].endswith("'maria'? Known: billing-bot, maria.")


async def test_description_from_hello_is_kept_until_another_comes_and_the_operators_wins(one, other, name):
    secret, longest = await one.add(name), "é" * 1000
    for given, expected in ((longest, longest), (None, longest), ("Short.", "Short."), ("", "")):
        async with one.connect(secret, description=given):
            assert (await one.listed())[name]["description"] == expected
        await shown(other, name, lambda listed, expected=expected: listed["description"] == expected)
    async with one.bridge.connect("billing-bot", description="Its own."):
        assert (await one.listed())["billing-bot"]["description"] == "The operator's."
    with pytest.raises(ValueError, match="at most 1,000 characters"):
        Client(one.bridge.ws_url, token=secret, description=longest + "!")


async def test_last_seen_follows_sessions_and_calls_on_any_bridge_and_says_why_it_left(one, other, name):
    secret, poller = await one.add(name), await one.add(f"{name} 2")
    assert (await other.listed())[name]["last_seen"] is None
    async with one.connect(secret):
        assert "left_reason" not in await shown(other, name, lambda listed: listed["online"])
        leaving = time.time() * 1000
    left = await shown(other, name, lambda listed: "left_reason" in listed)
    assert left["left_reason"] == "the connection closed"
    assert leaving - 1 <= left["last_seen"] <= time.time() * 1000 + 10

    await one.call(poller, "list_asks")
    polled = await shown(other, f"{name} 2", lambda listed: listed["last_seen"])
    assert not polled["online"] and "left_reason" not in polled and polled["last_seen"] > leaving


@pytest.mark.slow
async def test_bot_of_a_killed_bridge_was_last_seen_with_that_bridges_lease(start_bridge):
    bridge = start_bridge()
    async with Door(bridge) as door:
        async with bridge.connect("bob"):
            await asyncio.to_thread(bridge.kill)
        killed = time.time() * 1000
        await asyncio.to_thread(bridge.start)
        bob = await shown(door, "bob", lambda listed: "left_reason" in listed)
    assert bob["left_reason"] == "its bridge went away" and killed - 10_000 < bob["last_seen"] <= killed


async def test_ask_to_a_mailbox_waits_without_queue(one, other):
    asked = await one.call(ROOT, "ask_agent", to="maria", message="Refund?", wait_seconds=0)
    assert (asked["status"], asked["state"]) == ("pending", "queued")
    assert (await other.call(MARIA, "reply", request_id=asked["request_id"], answer="Yes."))["ok"]
    assert (await one.call(ROOT, "ask_agent", to="alice", message="?"))["status"] == "agent_offline"


@pytest.mark.lengthy
async def test_question_to_a_mailbox_waits_for_queue_ttl_and_one_to_another_does_not(one, name):
    secret, outcomes = await one.add(name), {}

    async def ask_back(ask):
        began = time.monotonic()
        outcome = await bot.ask(ask.sender, "Which one?")
        outcomes[ask.sender] = outcome.status, outcome.detail, time.monotonic() - began
        return "Done."

    async with one.connect(secret) as bot:
        bot.on_ask(ask_back)
        for asker in (MARIA, ROOT):
            await one.call(asker, "ask_agent", to=name, message="?", wait_seconds=0)
        await eventually(lambda: len(outcomes) == 2)
    assert outcomes["root"][0] == outcomes["maria"][0] == "timeout"
    assert "no sign of life for 3 s" in outcomes["root"][1]
    assert "did not answer the question in 5 s" in outcomes["maria"][1] and outcomes["maria"][2] > 4.9


@pytest.mark.parametrize(
    ("origin", "status"),
    [("https://bridge.example.com", 401), ("http://bridge.example.com", 403), ("https://example.com", 403)],
)
async def test_public_url_is_an_allowed_origin(one, origin, status):
    assert (await one.http.post("/mcp", headers={"Origin": origin})).status_code == status
