"""`run --openai`, before a scripted server."""

import asyncio
import base64
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from bridge.cli.joining.run import run as run_command
from bridge.runners.openai.reply import Reply
from tests.cli.shell import login
from tests.harness.asks import CAST

from .completions import KEY, Completions, Gate, HangUp, Whole, delta, error, says
from .running import PATIENCE, Run, seen, until

pytestmark = pytest.mark.lengthy

ASKER, MODEL = CAST[-20:-18]
SYSTEM = "Be brief."
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOO_LONG = error(400, "request (2321 tokens) exceeds the available context size (512 tokens)")


def runner(bridge, name, directory, url, *options, key=KEY):
    return Run(bridge, name, directory, "--openai", url, "--model", "tiny", *options, OPENAI_API_KEY=key)


@pytest.fixture
def asker():
    return ASKER


@pytest.fixture(scope="module")
def shared(bridge, tmp_path_factory):
    """The URL lacks its `/v1`, as people often give it."""
    with closing(Completions().start()) as server:
        url = server.url.removesuffix("v1")
        with runner(bridge, MODEL, tmp_path_factory.mktemp("model"), url, "--system", SYSTEM).fresh() as run:
            yield server, run
        assert KEY not in run.log


@pytest.fixture
async def server(shared):
    server, run = shared
    await run.online()
    return server


async def conversation(client, server, *messages):
    """Have each message answered with itself in capitals. Return the option that continues them."""
    within = {}
    for message in messages:
        server.play(says(message.upper()))
        outcome = await client.ask(MODEL, message, **within)
        assert outcome.ok, outcome
        within = {"conversation_id": outcome.conversation_id}
    return within


async def test_model_is_shown_only_its_askers_answered_turns_in_that_conversation(
    bridge, client, server, third
):
    await conversation(client, server, "elsewhere")
    within = await conversation(client, server, "one")
    server.play(error(500, "Out of memory"))
    assert (await client.ask(MODEL, "lost", **within)).status == "failed"
    async with bridge.connect(third) as other:
        other.on_ask(lambda ask: asyncio.sleep(0, "Joined."))
        assert (await client.ask(third, "aside", **within)).ok
        server.play(says("THEIRS"))
        assert (await other.ask(MODEL, "theirs", **within)).ok
        assert server.said == [SYSTEM, "theirs"]
    server.play(says("TWO"))
    outcome = await client.ask(MODEL, "two", data={"a": 1}, **within)
    assert outcome.answer == "TWO" and outcome.metadata is None
    assert outcome.usage.model_dump(exclude_none=True) == {
        "input_tokens": 100,
        "output_tokens": 7,
        "model": "tiny",
    }
    await client.ask(MODEL, "three", **within)
    assert server.said == [SYSTEM, "one", "ONE", 'two\n\nData:\n{"a":1}', "TWO", "three"]
    roles = [message["role"] for message in server.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "user", "assistant", "user"]
    assert server.requests[-1]["model"] == "tiny"


async def test_turn_that_is_sent_early_is_shown_the_answer_to_the_one_before(client, server):
    server.play(says("First, ", gate := Gate(), "this."), says("Then that."))
    first = await client.ask(MODEL, "one", wait_seconds=0)
    await seen(client, first.request_id, text="First, ")
    second = await client.ask(MODEL, "two", conversation_id=first.conversation_id, wait_seconds=0)
    gate.set()
    assert (await client.wait_for_answer(second.request_id)).answer == "Then that."
    assert server.said == [SYSTEM, "one", "First, this.", "two"]


async def test_erased_ask_leaves_the_turns(bridge, client, server):
    within = await conversation(client, server, "one")
    slip = await client.ask(MODEL, "the password", **within)
    async with bridge.admin() as admin:
        assert (await admin.erase(slip.request_id)).erased == [slip.request_id]
    await client.ask(MODEL, "two", **within)
    assert server.said == [SYSTEM, "one", "ONE", "two"]


@pytest.mark.parametrize(
    "too_much",
    [
        TOO_LONG,
        error(400, "At most 1 image(s) may be provided in one request."),
        error(429, "Request too large for gpt-4o on tokens per min"),
        [{"error": {"code": 500, "message": "Context size has been exceeded."}}],
        says("Cut o", finish="length"),
    ],
)
async def test_oldest_turns_are_left_out_of_a_conversation_that_outgrows_the_model(client, server, too_much):
    within = await conversation(client, server, "first", "again", "third")
    server.respond = lambda request: too_much if len(request["messages"]) > 4 else says("Fits.")
    outcome = await client.ask(MODEL, "last", **within)
    assert (outcome.answer, outcome.metadata) == ("Fits.", {"turns_left_out": True})
    assert server.said == [SYSTEM, "third", "THIRD", "last"]


async def test_message_that_is_too_long_by_itself_fails_and_the_conversation_goes_on(client, server):
    within = await conversation(client, server, "one")
    server.play(TOO_LONG)
    assert "exceeds the available context size" in (await client.ask(MODEL, "long", **within)).reason
    server.play(says("TWO"))
    assert (await client.ask(MODEL, "two", **within)).ok
    assert server.said == [SYSTEM, "one", "ONE", "two"]


async def test_server_that_refuses_nothing_is_sent_a_bounded_conversation(client, server):
    within = await conversation(client, server, "a" * 110_000, "b" * 110_000)
    assert (await client.ask(MODEL, "c", **within)).metadata == {"turns_left_out": True}
    assert [text[0] for text in server.said[1:]] == ["b", "B", "c"]


async def test_reasoning_is_neither_shown_nor_answered_nor_sent_back(client, server):
    thoughts = delta(reasoning_content="Hm. "), delta(reasoning="Hm. "), "<thi", "nk>Hm. Hm. </think>\n\n"
    server.play(says(*thoughts, "It is ", gate := Gate(), "four."))
    asked = await client.ask(MODEL, "2 + 2?", wait_seconds=0)
    await seen(client, asked.request_id, text="It is ")
    gate.set()
    assert (await client.wait_for_answer(asked.request_id)).answer == "It is four."
    await client.ask(MODEL, "Sure?", conversation_id=asked.conversation_id)
    assert server.said == [SYSTEM, "2 + 2?", "It is four.", "Sure?"]


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("said", "answer", "is_ever_shown"),
    [
        (f"<think>{'Hm. ' * 200}</think>\n\n{'Yes. ' * 200}", "Yes. " * 200, False),
        ("\n[THINK]Hm.[/THINK]Yes.", "Yes.", False),
        ("<|channel|>analysis<|message|>Hm.<|channel|>final<|message|>Yes.", "Yes.", False),
        ("<think>Hm. And never an answer", "", False),
        (f"{'Hm. ' * 200}</think>Yes.", "Yes.", True),  # the prompt had the opening tag
        ("Models write <think> first. Hm.", "Models write <think> first. Hm.", True),
        (f"<think>Hm.</think>Yes.<think>{'Hm. ' * 200}", "Yes.", True),
        ("[1]", "[1]", False),
        ("  <b>Yes</b>\r\n", "  <b>Yes</b>\r\n", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_watchers_end_with_the_answer_however_the_text_is_split(said, answer, is_ever_shown, size):
    shown = [""]
    reply = Reply(
        SimpleNamespace(write=lambda text, replace=False: shown.append(text if replace else shown[-1] + text))
    )
    for at in range(0, len(said), size):
        reply.add(delta(content=said[at : at + size]))
    reply.end()
    assert reply.text == shown[-1] == answer
    assert not any("Hm." in text for text in shown) or not said.startswith("<think>")
    assert is_ever_shown or all(answer.startswith(text) for text in shown)


async def test_schema_is_the_response_format_and_an_answer_that_does_not_fit_is_sent_back(client, server):
    server.play(says('{"n": "four"}'), says('{"n": 4}'))
    outcome = await client.ask(MODEL, "2 + 2?", answer_schema=SCHEMA)
    assert outcome.data == {"n": 4} and outcome.usage.input_tokens == 200
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    assert [request["response_format"] for request in server.requests] == [wanted, wanted]
    assert server.said[2] == '{"n": "four"}' and "integer" in server.said[3]
    server.play(says("Four."))
    assert (await client.ask(MODEL, "2 + 2?", answer_schema=SCHEMA)).status == "failed"
    assert len(server.requests) == 3


async def test_server_that_takes_no_options_and_does_not_stream_still_answers(client, server):
    def respond(request):
        if "stream_options" in request:
            return Whole(422, {"detail": [{"loc": ["body", "stream_options"], "msg": "Extra inputs"}]})
        if "response_format" in request:
            return error(400, "JSON schema conversion failed")
        content = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": '{"n": 4}'}]
        return Whole(200, {"choices": [{"message": {"content": content}}]})

    server.respond = respond
    outcome = await client.ask(MODEL, "2 + 2?", answer_schema=SCHEMA)
    assert outcome.data == {"n": 4} and outcome.usage.input_tokens is None
    assert '"required":["n"]' in server.said[1]


async def test_files_are_shown_in_their_turn_and_in_later_ones_until_they_are_deleted(client, server):
    png, pdf = b"\x89PNG\r\n\x1a\n\0", b"%PDF-1.7\n\xe2"
    sources = {"a.csv": "é;1".encode("utf-8-sig"), "b.log": "ü".encode(), "c.png": png, "d.pdf": pdf}
    files = [(await client.upload(content, name)).id for name, content in sources.items()]
    server.play(says("Seen."))
    first = await client.ask(MODEL, "Look.", files=files)
    text = '<file name="a.csv">\né;1\n</file>\n\n<file name="b.log">\nü\n</file>\n\nLook.'
    png, pdf = (base64.b64encode(content).decode() for content in (png, pdf))
    parts = [
        {"type": "text", "text": text},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}},
        {"type": "file", "file": {"filename": "d.pdf", "file_data": f"data:application/pdf;base64,{pdf}"}},
    ]
    assert server.said[1] == parts
    await client.ask(MODEL, "Again.", conversation_id=first.conversation_id)
    assert server.said[1] == parts
    assert (await client.perform("delete_file", {"id": files[2]}))["ok"]
    assert (await client.ask(MODEL, "Again.", conversation_id=first.conversation_id)).ok
    assert server.said[1][1:] == parts[2:] and '"c.png" was attached here' in server.said[1][0]["text"]


@pytest.mark.parametrize(
    "content",
    [b"PK\3\4\0", "é;1".encode("utf-16"), "e;1".encode("utf-16-le"), "é;1".encode("cp1252")],
    ids=["zip", "utf-16", "utf-16 with no mark", "cp1252"],
)
async def test_file_that_the_model_cannot_be_shown_fails_the_ask(client, server, content):
    server.play(says("Seen."))
    outcome = await client.ask(MODEL, "Look.", files=[(await client.upload(content, "a.csv")).id])
    assert "cannot be shown the file 'a.csv'. It takes text in UTF-8" in outcome.reason
    assert server.requests == []


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (error(500, f"Bad header: Bearer {KEY}"), "answered HTTP 500: Bad header: Bearer ***"),
        (error(403, "x" * 997 + KEY), "x***"),
        (["Half ", {"error": {"message": f"No such key {KEY}"}}], "gave an error: No such key ***"),
        ([f"<html>{KEY}".encode()], "not a completion: <html>***"),
        (says(delta(refusal=f"Not for {KEY}.")), "The model refused: Not for ***."),
        (error(404, "No model 'tiny'", code="model_not_found"), "No model 'tiny' (model_not_found)"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "(insufficient_quota)"),
        (["Half "], "the answer ended midway."),
        (says("Half ", finish="length"), "before it had finished its answer."),
        (says("Half ", finish="content_filter"), "content filter stopped the answer."),
        (says(delta(reasoning_content="Hm.")), "The model gave no answer."),
        (says(*["word " * 100_000] * 2), "which no answer can hold."),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
async def test_failure_gives_its_cause_and_never_the_key(client, server, response, reason):
    server.play(response)
    outcome = await client.ask(MODEL, "Hello?")
    assert outcome.status == "failed" and outcome.reason.endswith(reason)
    assert KEY not in outcome.model_dump_json() and len(server.requests) == 1


async def test_busy_server_is_waited_for_and_a_retry_is_a_new_request(client, server):
    server.play(error(429, "Rate limit reached"), ["Half "], says("Whole."))
    outcome = await client.ask(MODEL, "Hello?", retries=1)
    (exchange,) = (await client.history(request_id=outcome.request_id)).exchanges
    assert outcome.answer == "Whole." and len(exchange.deliveries) == 2
    assert server.requests == [server.requests[0]] * 3


async def test_cancel_closes_the_request(client, server):
    server.play(says("Once upon ", hang_up := HangUp()))
    asked = await client.ask(MODEL, "A story?", wait_seconds=0)
    await seen(client, asked.request_id, text="Once upon ")
    await client.cancel_ask(asked.request_id)
    await until(hang_up.is_set)


async def test_agent_is_offline_while_its_server_is_down_and_drains_and_remembers_over_a_restart(
    bridge, client, target, tmp_path
):
    with (
        closing(Completions()) as server,
        runner(bridge, target, tmp_path, server.url, "--drain", "1h") as run,
    ):
        await until(lambda: "is down, so this agent is offline: the connection was refused" in run.log)
        assert (await client.ask(target, "Hello?")).status == "agent_offline"
        server.start().play(says("ONE"), says("Begun, ", gate := Gate(), "and done."), says("THREE"))
        await run.online()
        within = {"conversation_id": (await client.ask(target, "one")).conversation_id}
        server.close()
        # Whether the ask or the next check finds the server gone, the ask waits for it.
        held = await client.ask(target, "two", queue=True, wait_seconds=0, **within)
        await run.offline()
        server.start()
        await seen(client, held.request_id, text="Begun, ")
        run.process.terminate()
        await until(lambda: "Stopping" in run.log)
        gate.set()
        assert (await client.wait_for_answer(held.request_id)).answer == "Begun, and done."
        assert await asyncio.to_thread(run.process.wait, PATIENCE) == 0
        await run.start().online()
        assert (await client.ask(target, "three", **within)).ok
        assert server.said == ["one", "ONE", "two", "Begun, and done.", "three"]

        server.key = "changed"
        await client.ask(target, "four", wait_seconds=0)
        assert "refused the key in OPENAI_API_KEY" in await run.refusal() and KEY not in run.log


@pytest.mark.parametrize(
    ("path", "key", "cause"),
    [("", "", "wants a key. Put it in OPENAI_API_KEY"), ("/else", KEY, "has no /chat/completions under it")],
)
async def test_server_that_cannot_work_stops_it_with_the_cause(bridge, target, tmp_path, path, key, cause):
    with closing(Completions().start()) as server:
        with runner(bridge, target, tmp_path, server.url + path, key=key) as run:
            assert cause in await run.refusal()
        assert server.requests == []


@pytest.mark.parametrize(
    ("args", "key", "cause"),
    [
        ("--openai http://127.0.0.1:1", "", "--openai needs --model"),
        ("--openai http://127.0.0.1:1 --model m cat", "", "only one of"),
        ("--openai http://127.0.0.1:1 --model m --mode plan", "", "--mode goes with --agent-client"),
        ("--system Hi cat", "", "--system goes with --openai"),
        ("--model m cat", "", "--model goes with --agent-client or --openai"),
        ("--openai localhost:1 --model m", "", "starts with https:// or http://"),
        ("--openai http://me:sesame@127.0.0.1:1 --model m", "", "must not hold a login"),
        ("--openai http://model.invalid --model m", "", "is not encrypted"),
        ("--openai http://127.0.0.1:1 --model m", "sesame\nopen", "an HTTP header cannot hold"),
    ],
)
def test_bad_options_are_refused_with_the_cause(bridge, monkeypatch, args, key, cause):
    monkeypatch.setattr("bridge.cli.joining.run.log_to_stderr", lambda **_: None)  # it is for a whole process
    result = CliRunner().invoke(run_command, args.split(), env=login(bridge, MODEL) | {"OPENAI_API_KEY": key})
    assert result.exit_code in (1, 2) and cause in result.output and KEY not in result.output
