"""In a real Hermes: the released plugin on today's bridge, and today's on the released one."""

import asyncio

import pytest

from ..harness import tools
from ..harness.bridge import token
from ..hermes.bot import Bot, Sleeper, until
from ..hermes.model import Gate, call, reply
from .versions import RELEASED, released_tree

pytestmark = pytest.mark.slow


def sources(directory):
    return {str(file.relative_to(directory)): file.read_bytes() for file in directory.rglob("*.py")}


@pytest.fixture(scope="module")
def gateway(todays_bridge, tmp_path_factory):
    tools.hermes()
    home, tree = tmp_path_factory.mktemp("bob"), released_tree()
    bot = Bot(home, todays_bridge.ws_url, token("bob"))
    try:
        flags = f"--token={token('bob')}", f"--relay-url={todays_bridge.ws_url}", f"--data-dir={home}"
        asyncio.run(RELEASED.output("-m", "bridge", "install", *flags))
        copied = {k: v for k, v in sources(tree / "bridge").items() if k.startswith(("client/", "protocol/"))}
        assert sources(home / "plugins/hermes-bridge") == sources(tree / "adapter") | copied
        bot.start()
        asyncio.run(bot.running())
        yield bot
    finally:
        bot.close()


@pytest.fixture
async def alice(todays_bridge, gateway):
    async def sees_bob():
        return any(agent.online for agent in await client.list_agents() if agent.name == "bob")

    async with todays_bridge.connect("alice", instance="only") as client:
        await until(sees_bob)
        yield client


async def test_it_asks_a_question_and_answers_and_remembers_the_conversation(gateway, alice):
    first = gateway.model.script(
        call("ask_agent", to="alice", message="Which region?"),
        lambda request: f"Deployed to {request.results[0]['answer']}.",
    )
    outcome = await alice.ask("bob", first.cue)
    await alice.reply(outcome.question.request_id, "eu")
    assert (await alice.wait_for_answer(outcome.request_id)).answer == "Deployed to eu."
    second = gateway.model.script("Yes.")
    assert (await alice.ask("bob", second.cue, conversation_id=outcome.conversation_id)).answer == "Yes."
    assert "Deployed to eu." in second.turns[0].text


async def test_its_tools_ask_for_a_person(gateway, alice):
    async def answer(ask):
        return f"{ask.sender} asked: {ask.message}"

    alice.on_ask(answer)
    script = gateway.model.script(call("list_agents"), call("ask_agent", to="alice", message="Up?"), "done")
    await gateway.chat(script.cue).hears("done")
    agents, outcome = script.results
    assert "alice" in [agent["name"] for agent in agents if agent["online"]]
    assert outcome["answer"] == "bob asked: Up?"


async def test_cancel_stops_its_tool(gateway, alice, tmp_path):
    sleeper = Sleeper(tmp_path)
    ask = await alice.ask("bob", gateway.model.script(sleeper.call, "finished anyway").cue, wait_seconds=0)
    await sleeper.started()
    assert (await alice.cancel_ask(ask.request_id)).status == "cancelled"
    await sleeper.ended()


async def test_its_turn_outlives_a_restart_of_the_bridge(todays_bridge, gateway, alice):
    gate = Gate("Still here.")
    script = gateway.model.script(gate)
    ask = await alice.ask("bob", script.cue, wait_seconds=0)
    await until(lambda: gate.reached)
    await todays_bridge.restart()
    gate.open()
    assert (await alice.wait_for_answer(ask.request_id)).answer == "Still here."
    assert len(script.turns) == 1


async def test_it_answers_an_ask_that_has_data_and_a_schema(gateway, alice):
    script = gateway.model.script('```json\n{"line": 12}\n```')
    outcome = await alice.ask("bob", script.cue, data={"pr": 7}, answer_schema={"required": ["line"]})
    assert outcome.data == {"line": 12}
    assert '{"pr":7}' in script.turns[0].text and '{"required":["line"]}' in script.turns[0].text


async def test_todays_plugin_answers_and_asks_on_the_released_bridge(released_bridge, tmp_path):
    (tmp_path / "notes.txt").write_text("The notes.")
    with await asyncio.to_thread(Bot, tmp_path / "home", released_bridge.ws_url, token("bob")) as bot:
        bot.start()
        text = f"It is {bot.key}.\nMEDIA:{tmp_path}/notes.txt"
        async with released_bridge.connect("alice", capacity=0) as alice:
            for steps in ([text], [reply(answer=text), "I have replied."]):
                outcome = await alice.ask("bob", bot.model.script(*steps).cue, queue=True)
                assert outcome.answer == "It is ***."
                assert await alice.download(outcome.files[0]) == b"The notes."

            script = bot.model.script(
                reply(data='{"line": 12}'),
                call("ask_agent", to="carol", message="Thanks.", queue=True, wait_seconds=0),
                call("ask_agent", to="carol", message="Look.", data='{"pr": 7}'),
                "Done.",
            )
            assert (await alice.ask("bob", script.cue)).answer == '{"line":12}'
            await until(lambda: len(script.requests) == 4)
            assert script.results[1]["status"] == "pending"
            assert "too old" in script.results[2]["error"]
