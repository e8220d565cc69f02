"""`run --a2a`, against the stock servers of a2a-sdk 1.x, 0.3 and 0.2."""

import asyncio
import base64
import json
import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bridge import Answer
from bridge.runners.a2a.http import checked_url
from bridge.runners.runner import CannotRun
from tests.harness.asks import CAST
from tests.harness.bridge import environment, token
from tests.harness.ports import free_port
from tests.sinks.test_extras import WITHOUT

from .conftest import MAX_FILE_BYTES
from .peers import TOKEN, Peer, gate, refusal
from .running import Run, script, seen, until

KINDS = {
    "1.x": ("1.x", "JSONRPC"),
    "1.x-rest-polled": ("1.x", "HTTP+JSON", "polled"),
    "0.3": ("0.3", "JSONRPC"),
    "0.3-polled": ("0.3", "JSONRPC", "polled"),
    "0.2": ("0.2", "JSONRPC"),
}
NAMES = dict(zip(KINDS, CAST[-10:], strict=False))


def kinds(*names):
    return [pytest.param(name, marks=[pytest.mark.slow] if name.startswith("0.") else []) for name in names]


def only(*names):
    return pytest.mark.parametrize("kind", kinds(*names))


@pytest.fixture(params=kinds(*KINDS))
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def started(bridge, tmp_path_factory):
    """Start each kind of peer and its runner when a test first wants it."""
    pairs = {}

    def start(kind):
        if kind not in pairs:
            peer = stack.enter_context(Peer(tmp_path_factory.mktemp("peer"), *KINDS[kind]))
            pairs[kind] = peer, stack.enter_context(peer.run(bridge, NAMES[kind]).fresh())
        return pairs[kind]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def peer(started, kind):
    return started(kind)[0]


@pytest.fixture
async def run(started, kind):
    return await started(kind)[1].online()


def b64(data):
    return base64.b64encode(data).decode()


async def test_the_card_gives_the_description(run):
    assert (await run.listing()).description == "Knows the weather. Skills: Rain."


async def test_artifacts_stream_and_status_messages_are_notes(client, peer, run):
    go = gate()
    steps = script(
        ["artifact", "a", "Rain"],
        ["append", "a", " at"],
        ["note", "Reading the radar"],
        ["await_file", go],
        ["append", "a", " noon."],
        ["artifact", "b", "Take a coat."],
        ["complete", "Done."],
    )
    request_id = (await client.ask(run.name, steps, wait_seconds=0)).request_id
    await seen(client, request_id, text="Rain ", note="Reading the radar")
    peer.touch(go)
    outcome = await client.wait_for_answer(request_id)
    assert outcome.answer == "Rain at noon.\n\nTake a coat." and outcome.metadata["a2a"]["task_id"]
    await until(lambda: not list(run.state.rglob("tasks/*.json")))
    assert peer.calls(steps) == ["run"]


@only("1.x")
async def test_the_peers_token_is_masked_in_its_question_and_its_answer(client, run):
    asking = await client.ask(run.name, script(["requires_input", f"Is {TOKEN} yours?"]))
    assert asking.question.message == "Is *** yours?"
    await client.cancel_ask(asking.request_id)
    assert (await client.ask(run.name, script(["complete", f"I got {TOKEN}."]))).answer == "I got ***."


async def test_an_answer_may_be_only_a_status_message_or_have_no_task(client, run):
    assert (await client.ask(run.name, script(["complete", "Sunny."]))).answer == "Sunny."
    assert (await client.ask(run.name, script(["direct", "Windy.", "Cold."]))).answer == "Windy.\n\nCold."
    schema = {"type": "object", "required": ["mm"]}
    assert (await client.ask(run.name, script(["direct", '{"mm": 3}']), answer_schema=schema)).data == {
        "mm": 3
    }


async def test_a_conversation_is_a_context(client, run):
    first = await client.ask(run.name, script("echo"))
    second = await client.ask(run.name, script("echo"), conversation_id=first.conversation_id)
    other = await client.ask(run.name, script("echo"))
    contexts = [json.loads(each.answer)["context"] for each in (first, second, other)]
    assert contexts[0] == contexts[1] != contexts[2]


async def test_a_peer_that_refuses_our_context_is_left_to_make_one(bridge, client, target, tmp_path):
    with Peer(tmp_path, "1.x", "JSONRPC", "polled", "possessive") as peer, peer.run(bridge, target) as run:
        await run.online()
        first = await client.ask(target, steps := script("echo"))
        second = await client.ask(target, steps, conversation_id=first.conversation_id)
        assert first.metadata["a2a"]["context_id"] == json.loads(second.answer)["context"]
        assert peer.calls(steps) == ["refused", "run", "run"]


async def test_the_peer_may_be_an_agent_behind_a_bridge(bridge, client, target, third, tmp_path):
    async def forecast(ask):
        city = await bot.ask(ask.sender, "Which city?")
        return Answer(f"Rain in {city.answer}.", data=ask.data, files=[await bot.upload(b"a,b", "rain.csv")])

    url = f"{bridge.url}/a2a/{third}/"
    with Run(bridge, target, tmp_path, "--a2a", url, A2A_TOKEN=token(CAST[-30])) as run:
        async with bridge.connect(third) as bot:
            bot.on_ask(forecast)
            await run.online()
            outcome = await client.ask(target, "Will it rain?", data={"days": 2})
            assert outcome.question.message == "Which city?"
            await client.reply(outcome.question.request_id, "Oslo")
            outcome = await client.wait_for_answer(outcome.request_id)
    assert (outcome.answer, outcome.data) == ("Rain in Oslo.", {"days": 2})
    assert await client.download(outcome.files[0]) == b"a,b"


async def test_data_and_files_pass_both_ways(client, peer, run):
    file = await client.upload(b"\x00\xff", "in.bin", media_type="image/png")
    got = await client.ask(run.name, script("echo"), data={"city": "Oslo"}, files=[file.id])
    text, *others = json.loads(got.answer)["parts"]
    assert others == [
        {"data": {"city": "Oslo"}},
        {"raw": "AP8=", "filename": "in.bin", "mediaType": "image/png"},
    ]
    assert ("Oslo" in text["text"]) is not peer.takes_json
    elsewhere = f"http://127.0.0.1:{free_port()}/far.png"
    parts = [
        {"data": {"mm": 42, "hours": [1, 2.5]}},
        {"raw": b64(b"a,b"), "filename": "rain.csv", "mediaType": "text/csv"},
        {"url": f"{peer.url}/files/map.svg"},
        {"url": elsewhere},
    ]
    outcome = await client.ask(run.name, script(["artifact", "a", *parts], ["complete", "Here."]))
    assert outcome.answer == f"Here.\n\n{elsewhere}"
    assert json.dumps(outcome.data, sort_keys=True) == '{"hours": [1, 2.5], "mm": 42}'
    assert [(file.name, await client.download(file)) for file in outcome.files] == [
        ("rain.csv", b"a,b"),
        ("map.svg", b"<svg/>"),
    ]


async def test_input_required_is_a_question_to_the_asker(client, peer, run):
    steps = script(["requires_input", "Which city?"], ["requires_input", "Which city?"], "echo")
    outcome = await client.ask(run.name, steps)
    for answer in ("The big one", "Oslo"):
        assert outcome.question.message == "Which city?", outcome
        await client.reply(outcome.question.request_id, answer)
        outcome = await client.wait_for_answer(outcome.request_id)
    assert json.loads(outcome.answer)["parts"] == [{"text": "Oslo"}]
    assert peer.calls(steps) == ["run", "reply", "reply"]


@only("1.x", "0.3")
async def test_a_question_with_no_answer_fails_the_ask_and_cancels_the_task(client, peer, run):
    steps = script(["requires_input", "Which day?"])
    outcome = await client.ask(run.name, steps)
    await client.reply(outcome.question.request_id, error="No idea.")
    outcome = await client.wait_for_answer(outcome.request_id)
    assert outcome.reason == "The A2A agent needs input, and its question ended as failed: No idea."
    await until(lambda: "was cancelled" in run.log.partition(f"{outcome.request_id} no longer needs")[2])


async def test_a_task_that_ends_badly_fails_the_ask_with_the_peers_words(client, peer, run):
    for steps, reason in [
        (script(["failed", "No radar"]), "The A2A agent failed: No radar"),
        (script("reject"), "The A2A agent rejected the task."),
    ]:
        assert (await client.ask(run.name, steps)).reason == reason


async def test_auth_required_is_a_note_and_the_ask_waits(client, peer, run):
    signed_in, go = gate(), gate()
    link = {"url": "https://login.invalid/"}
    steps = script(
        ["login", "Sign in:", link],
        ["await_file", signed_in],
        ["note"],
        ["artifact", "a", "Sunny."],
        ["await_file", go],
    )
    request_id = (await client.ask(run.name, steps, wait_seconds=0)).request_id
    await seen(client, request_id, note=f"The A2A agent is waiting for a login. Sign in: {link['url']}")
    peer.touch(signed_in)
    await seen(client, request_id, text="Sunny.")

    async def has_no_note():
        return not (await client.wait_for_answer(request_id, wait_seconds=0)).note

    await until(has_no_note)
    peer.touch(go)
    assert (await client.wait_for_answer(request_id)).answer == "Sunny."
    assert peer.calls(steps) == ["run"]


async def test_reasoning_and_tool_calls_are_no_part_of_the_answer(client, peer, run):
    thought = {"text": "Hmm. ", "metadata": {"adk_thought": True}}
    said = {"text": "Rain", "metadata": {"adk_thought": False}}
    tool = {"data": {"name": "radar"}, "metadata": {"adk_type": "function_call"}}
    chunks = [["append", "a", part] for part in (said, thought, tool, " at noon.")]
    for steps in [
        script(["artifact", "a", thought], *chunks),
        script(["artifact", "a", thought], ["complete", thought, "Rain at noon."]),
        script(["direct", thought, tool, "Rain at noon."]),
    ]:
        outcome = await client.ask(run.name, steps)
        assert (outcome.answer, outcome.data) == ("Rain at noon.", None)
    for steps in [script(["note", "On it"], ["artifact", "a", thought]), script(["direct", thought, " "])]:
        outcome = await client.ask(run.name, steps)
        assert (outcome.status, outcome.reason) == (
            "failed",
            "The A2A agent completed its task, but gave no answer.",
        )


async def test_a_peer_that_raises_fails_the_ask(client, peer, run):
    early, late = script(["raise", "Boom"]), script(["note", "On it"], ["raise", "Boom"])
    for steps in [early] if peer.is_old else [early, late]:  # a 0.3 server leaves the late one `working`
        outcome = await client.ask(run.name, steps)
        assert outcome.status == "failed" and outcome.reason.startswith("The A2A agent"), outcome
        assert peer.calls(steps).count("run") == 1


async def test_cancel_reaches_the_peer_even_before_its_task_has_an_id(client, peer, run):
    begin = gate()
    steps = script(["dawdle", begin], ["note", "On it"], ["await_file", "never"])
    request_id = (await client.ask(run.name, steps, wait_seconds=0)).request_id
    await until(lambda: peer.calls(steps))
    await client.cancel_ask(request_id)
    await until(lambda: f"{request_id} stopped" in run.log)
    peer.touch(begin)
    await until(lambda: peer.calls(steps) == ["run", "cancel"])


@only("1.x")
@pytest.mark.lengthy
async def test_a_part_that_is_too_large_names_the_limit(client, peer, run):
    outcome = await client.ask(run.name, script(["large", MAX_FILE_BYTES + 1]))
    assert (
        outcome.reason.startswith("The file 'large.bin' could not be stored.") and "limit" in outcome.reason
    )
    file = await client.upload(bytes(33 << 20), "large.bin")
    outcome = await client.ask(run.name, steps := script(["direct", "Never sent"]), files=[file.id])
    assert outcome.reason.endswith("33.0 MiB; the limit is 32.0 MiB.") and not peer.calls(steps)


@only("1.x", "0.3", "0.3-polled")
@pytest.mark.lengthy
async def test_a_killed_runner_resumes_tasks_and_questions_and_passes_on_a_cancel(client, kind, peer, run):
    go = gate()
    long = script(["artifact", "a", "Rain "], ["await_file", go], ["append", "a", "at noon."])
    unwanted = script(["artifact", "a", "Snow."], ["await_file", gate()])
    curious = script(["requires_input", go], "echo")
    asks = [await client.ask(run.name, steps, wait_seconds=0) for steps in (long, unwanted)]
    await seen(client, asks[0].request_id, text="Rain ")
    await seen(client, asks[1].request_id, text="Snow.")
    asking = await client.ask(run.name, curious)
    run.kill()
    await client.cancel_ask(asks[1].request_id)
    await run.restart()
    await until(lambda: peer.calls(unwanted) == ["run", "cancel"])
    for _ in range(2 if kind == "1.x" else 0):  # a third delivery would be the last
        await run.restart()
    peer.touch(go)
    await client.reply(asking.question.request_id, "Oslo")
    assert (await client.wait_for_answer(asks[0].request_id)).answer == "Rain at noon."
    assert "Oslo" in (await client.wait_for_answer(asking.request_id)).answer
    assert (peer.calls(long), peer.calls(curious)) == (["run"], ["run", "reply"])


@only("1.x")
async def test_a_task_whose_id_never_came_is_found_in_its_context(client, peer, run):
    begin = gate()
    steps = script(["dawdle", begin], ["complete", "Sunny."])
    request_id = (await client.ask(run.name, steps, wait_seconds=0)).request_id
    await until(lambda: peer.calls(steps))
    run.kill()
    peer.touch(begin)
    await run.restart()
    assert (await client.wait_for_answer(request_id)).answer == "Sunny."
    assert peer.calls(steps) == ["run"]


@only("1.x")
async def test_stopping_the_runner_leaves_the_task_running(client, peer, run):
    go = gate()
    steps = script(["note", "On it"], ["await_file", go], ["complete", "Sunny."])
    request_id = (await client.ask(run.name, steps, wait_seconds=0)).request_id
    await seen(client, request_id, note="On it")
    run.stop()
    assert run.process.poll() == 0
    peer.touch(go)
    await run.restart()
    assert (await client.wait_for_answer(request_id)).answer == "Sunny."
    assert peer.calls(steps) == ["run"]


@pytest.mark.lengthy
async def test_a_peer_that_is_down_makes_the_agent_offline_and_fails_no_ask(bridge, client, target, tmp_path):
    peer = Peer(tmp_path)
    with peer.run(bridge, target) as run:
        await until(lambda: "offline: the connection was refused" in run.log)
        assert (await client.ask(target, "Hello?")).status == "agent_offline"
        with peer:
            await run.online()
            peer.touch("down")
            steps = script(["complete", "Sunny."])
            waiting = await client.ask(target, steps, queue=True, wait_seconds=0)
            await run.offline()
            (tmp_path / "down").unlink()
            assert (await client.wait_for_answer(waiting.request_id)).answer == "Sunny."
            assert peer.calls(steps) == ["run"]
            await run.online()  # an ask in hand can be answered before the agent is back
            lost = await client.ask(
                target, steps := script(["note", "On it"], ["await_file", "x"]), wait_seconds=0
            )
            await seen(client, lost.request_id, note="On it")
        await run.offline()
        run.kill()
        run.start()
        await until(lambda: run.log.count(f"{lost.request_id} from") == 2)
        await seen(client, lost.request_id, note="The A2A agent is down. Waiting for it.")
        with peer:
            assert "no longer knows the task" in (await client.wait_for_answer(lost.request_id)).reason
            assert peer.calls(steps) == ["run"]
            await run.online()
            (tmp_path / "next-token").write_text("changed")  # so the ask meets it before a health check can
            kept = await client.ask(target, script("echo"), wait_seconds=0)
            assert "refused the token in A2A_TOKEN (HTTP 401)" in await run.refusal()
            assert (await client.wait_for_answer(kept.request_id, wait_seconds=0)).status == "pending"


@pytest.mark.lengthy
async def test_asks_in_hand_outlast_an_outage_that_is_longer_than_the_grace(start_bridge, tmp_path):
    bridge = start_bridge(reconnect_grace_ms=5000)
    begun = script(["note", "On it"], ["await_file", "go"], ["complete", "Sunny."])
    unnamed = script(["dawdle", "go"], ["complete", "Sunny."])
    unwanted = script(["note", "On it"], ["await_file", "never"])
    with Peer(tmp_path / "peer") as peer, peer.run(bridge, "bob") as run:
        async with bridge.connect("alice", capacity=0) as alice:
            await run.online()
            asks = [await alice.ask("bob", steps, wait_seconds=0) for steps in (begun, unnamed, unwanted)]
            await until(lambda: all(map(peer.calls, (begun, unnamed, unwanted))))
            peer.touch("down")
            await run.offline()
            assert (await alice.ask("bob", "Hello?")).status == "agent_offline"
            async with bridge.connect("carol") as carol:  # her ask shows when the grace has passed
                carol.on_ask(lambda ask: ask.progress("Mine") or asyncio.Event().wait())
                dropped = await alice.ask("carol", "Hello?", wait_seconds=0)
                await seen(alice, dropped.request_id, note="Mine")
            assert (await alice.wait_for_answer(dropped.request_id)).status == "agent_disconnected"
            assert (await alice.cancel_ask(asks[2].request_id)).status == "cancelled"
            (peer.directory / "down").unlink()
            await run.online()
            peer.touch("go")
            for ask in asks[:2]:
                assert (await alice.wait_for_answer(ask.request_id)).answer == "Sunny."
            assert peer.calls(begun) == peer.calls(unnamed) == ["run"]
            await until(lambda: peer.calls(unwanted) == ["run", "cancel"])


@only("1.x")
@pytest.mark.lengthy
async def test_a_task_goes_on_when_the_response_to_a_message_is_lost(client, peer, run):
    steps = script(["requires_input", "Where?"], ["requires_input", "When?"], ["complete", "Sunny."])
    peer.touch("lossy")
    outcome = await client.ask(run.name, steps)
    assert not (peer.directory / "lossy").exists()
    peer.touch("lossy")
    for question in ("Where?", "When?"):
        assert outcome.question and outcome.question.message == question, outcome
        await client.reply(outcome.question.request_id, "Guess.")
        outcome = await client.wait_for_answer(outcome.request_id)
    assert outcome.answer == "Sunny." and peer.calls(steps) == ["run", "reply", "reply"]


@only("1.x", "1.x-rest-polled", "0.3")
async def test_a_missing_or_wrong_token_is_named_at_the_start(peer, run):
    assert "wants a token. Put it in A2A_TOKEN" in await refusal(peer.url)
    assert "refused the token in A2A_TOKEN" in await refusal(
        f"{peer.url}/.well-known/agent-card.json", A2A_TOKEN="x"
    )
    assert "header cannot hold" in await refusal(peer.url, A2A_TOKEN="a\nb")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("127.0.0.1:9999", "starts with https://"),
        ("", "starts with https://"),
        ("http://127.0.0.1:99999", "starts with https://"),
        ("http://me:secret@127.0.0.1:1", "must not hold a login"),
    ],
)
async def test_a_url_that_cannot_work_is_refused(url, cause):
    assert cause in (said := await refusal(url)) and "secret" not in said


def test_plain_http_beyond_loopback_needs_insecure():
    with pytest.raises(CannotRun, match="pass --insecure"):
        checked_url("http://agent.invalid", insecure=False)
    assert checked_url("http://agent.invalid", insecure=True).host == "agent.invalid"


async def test_a_missing_or_unusable_card_is_named(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    (tmp_path / ".well-known").mkdir()
    try:
        assert f"no agent card at {url}/.well-known/agent-card.json: it gave HTTP 404" in await refusal(url)
        for card, cause in [
            ("<html>", "is not an agent card"),
            ("[]", "is not an agent card"),
            ('{"name": "Not A2A"}', "gives no address"),
            (json.dumps({"url": url, "preferredTransport": "GRPC"}), "offers only GRPC"),
            (json.dumps({"url": url, "protocolVersion": "0.1.0"}), "offers A2A 0.1.0"),
        ]:
            (tmp_path / ".well-known/agent.json").write_text(card, "utf-8-sig")
            assert cause in await refusal(url)
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    ("module", "extra", "args"),
    [("a2a", "a2a", ["--a2a", "http://127.0.0.1:1"]), ("acp", "agent-client", ["--agent-client", "cat"])],
)
@pytest.mark.lengthy
def test_a_runner_without_its_extra_says_how_to_install_it(module, extra, args):
    command = [sys.executable, "-c", WITHOUT, module, "run", "--token", "unused", *args]
    done = subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=60)
    assert done.returncode == 1 and f"again with the extra `{extra}`" in done.stderr
