"""An agent on any transport reaches one on any other. `wss` and `tls` are on a second bridge."""

import asyncio

import pytest

from tests.harness.bots import mcp_tools, original_bot
from tests.harness.bridge import eventually
from tests.harness.transports import TRANSPORTS, module_loop

pytestmark = module_loop


async def shout(ask):
    return f"{ask.sender}: {ask.message.upper()}"


async def test_agent_asks_calls_messages_and_publishes_to_every_transport(door, doors):
    async with door.connect("alice") as alice:
        for transport in TRANSPORTS:
            async with doors[transport].connect("bob") as bob:
                heard = asyncio.Queue()
                bob.on_ask(shout)
                bob.on_call("add", lambda a, b: a + b)
                bob.on_message(heard.put)
                await bob.subscribe("deploy.*", heard.put)

                assert (await alice.ask("bob", transport)).answer == f"alice: {transport.upper()}"
                assert await alice.call("bob", "add", {"a": 1, "b": 2}) == 3
                await alice.send("bob", {"over": transport})
                await alice.publish("deploy.done", transport)
                message, event = [await asyncio.wait_for(heard.get(), 20) for _ in range(2)]
                assert (message.sender, message.payload) == (alice.address, {"over": transport})
                assert (event.sender, event.data) == (alice.address, transport)


async def test_mcp_client_asks_an_acp_agent(door, doors):
    async with door.connect("bob") as bob, mcp_tools(doors, "alice") as alice:
        bob.on_ask(shout)
        assert (await alice.ask_agent(to="bob", message="hi"))["answer"] == "alice: HI"


async def test_acp_agent_asks_an_agent_that_has_only_mcp(door, doors):
    async with door.connect("alice") as alice, mcp_tools(doors, "carol") as carol:
        asking = asyncio.create_task(alice.ask("carol", "In your mailbox", queue=True))
        (waiting,) = await eventually(lambda: carol.list_asks(open_only=True))
        assert (waiting["from"], waiting["message"]) == ("alice", "In your mailbox")
        await carol.reply(request_id=waiting["request_id"], answer="Found it")
        assert (await asking).answer == "Found it"


@pytest.fixture
def dave_is_online(doors):
    return lambda: all(bridge.relay.bus.presence.instances("dave") for bridge in doors.bridges)


async def test_acp_agent_asks_a_bot_of_the_original_protocol(door, doors, dave_is_online):
    async with door.connect("alice") as alice, original_bot(doors, "dave") as dave:
        await eventually(dave_is_online)
        asking = asyncio.create_task(alice.ask("dave", "Still there?"))
        wake = await dave.wake()
        assert (wake["from"], wake["message"]) == ("alice", "Still there?")
        async with mcp_tools(doors, "dave") as tools:
            assert await tools.reply(request_id=wake["request_id"], answer="Yes") == {"ok": True}
        assert (await asking).answer == "Yes"
