"""`acl` and `trusted`, on every door."""

import pytest

from bridge import BridgeError
from tests.harness.bots import mcp_tools, original_bot
from tests.harness.bridge import agent, eventually
from tests.harness.transports import module_loop

pytestmark = module_loop

SETTINGS = {
    "agents": [agent("alice"), agent("bob"), agent("carol"), agent("dave", trusted=True)],
    "acl": [
        {"from": "AL*", "to": "bob", "actions": ["ask", "message", "call"]},
        {"from": "alice", "to": "deploy.*", "actions": ["publish"]},
        {"from": "bob", "to": "deploy.>", "actions": ["subscribe"]},
        {"from": "carol", "to": "bob", "actions": ["message"]},
    ],
}


async def echo(ask):
    return ask.message


async def forbidden(work):
    with pytest.raises(BridgeError) as raised:
        await work
    return raised.value.code == "FORBIDDEN"


async def test_rule_allows_its_actions_in_its_direction_and_answers_need_none(door):
    async with door.connect("alice") as alice, door.connect("bob") as bob, door.connect("carol") as carol:
        heard = []
        bob.on_ask(echo)
        bob.on_call("one", lambda: 1)
        bob.on_message(lambda message: heard.append(message.payload))
        assert (await alice.ask("bob", "hi")).answer == "hi"
        assert await alice.call("bob", "one") == 1
        await carol.send("bob", "allowed")
        assert await eventually(lambda: heard) == ["allowed"]
        for client, to in ((alice, "carol"), (bob, "alice"), (carol, "bob"), (carol, bob.address)):
            assert (await client.ask(to, "hi", queue=True)).status == "forbidden"
            assert await forbidden(client.call(to, "one"))
        assert await forbidden(alice.send("carol@*", "hi"))


async def test_broadcast_reaches_only_those_whom_the_sender_may_reach(door):
    async with (
        door.connect("alice") as alice,
        door.connect("dave") as dave,
        door.raw("bob") as bob,
        door.raw("carol") as carol,
    ):
        await alice.send("*", "from alice")
        assert (await bob.receive())["payload"] == "from alice"
        await dave.send("*", "from dave")
        assert (await carol.receive())["payload"] == "from dave"


async def test_wide_subscription_gets_only_the_topics_that_a_rule_allows(door):
    async with door.connect("alice") as alice, door.connect("dave") as dave, door.raw("bob") as bob:
        assert await forbidden(alice.subscribe("deploy.*", print))
        assert await forbidden(alice.publish("deploy.eu.done"))
        await bob.perform("subscribe", pattern=">")
        await dave.publish("payroll.run")
        await dave.publish("deploy.eu.done")
        assert (await bob.receive())["payload"]["topic"] == "deploy.eu.done"
        await alice.publish("deploy.done")
        assert (await bob.receive())["payload"]["topic"] == "deploy.done"


async def test_trusted_agent_needs_no_rule_but_lends_none_to_others(door):
    async with door.connect("dave") as dave, door.connect("carol") as carol:
        carol.on_ask(echo)
        carol.on_call("one", lambda: 1)
        assert (await dave.ask("carol", "hi")).answer == "hi"
        assert await dave.call("carol", "one") == 1
        await dave.subscribe("anything.>", print)
        assert await forbidden(dave.publish("ask.ended"))
        assert (await carol.ask("dave", "hi")).status == "forbidden"


async def test_mcp_is_held_to_the_same_rules(doors):
    async with doors["tcp"].connect("bob") as bob, doors["tls"].connect("carol") as carol:
        bob.on_ask(echo)
        carol.on_ask(echo)
        for name, statuses in (("alice", ["ok", "forbidden"]), ("dave", ["ok", "ok"])):
            async with mcp_tools(doors, name) as tools:
                results = (await tools.ask_agents(to=["bob", "carol"], message="hi"))["results"]
                assert [result["status"] for result in results.values()] == statuses
                assert (await tools.ask_agent(to="carol", message="hi"))["status"] == statuses[1]


async def test_bot_of_the_original_protocol_is_woken_only_by_those_who_may_ask_it(doors):
    door = doors["ws"]
    async with (
        original_bot(doors, "bob") as bob,
        door.connect("carol") as carol,
        door.connect("alice") as alice,
    ):
        assert (await carol.ask("bob", "hi")).status == "forbidden"
        pending = await alice.ask("bob", "hi", wait_seconds=0)
        assert (await bob.wake())["from"] == "alice"
        await alice.cancel_ask(pending.request_id)


async def test_admin_watches_events_and_acts_as_nobody(doors):
    async with doors["ws"].connect("$admin") as admin, doors["ws"].connect("alice") as alice:
        events = []
        await admin.subscribe("deploy.>", events.append)
        await alice.publish("deploy.done")
        await eventually(lambda: events)
        assert await forbidden(admin.send("alice", "hi"))
        assert await forbidden(admin.publish("deploy.done"))
        assert (await admin.ask("alice", "hi")).status == "forbidden"
