"""Data, schemas and usage pass between a model and the bridge."""

import json

import pytest

from .model import COST, call, reply

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"line": {"type": "integer"}}, "required": ["line"]}
AGAIN = "Give the whole answer again"


async def test_models_send_each_other_data_and_schemas_with_secrets_masked(alice, bob):
    def ask(to, message, key):
        data = json.dumps({"pr": 2**70, "key": key, "none": None})
        return call("ask_agent", to=to, message=message, data=data, answer_schema=json.dumps(SCHEMA))

    answering = bob.model.script(
        ask("alice", "Which line?", bob.key),
        reply(data='{"line": "twelve"}'),
        reply(data={"line": 12, "key": f"a {bob.key}"}),
        "Replied.",
    )
    asking = alice.model.script(
        ask("bob", answering.cue, alice.key),
        lambda r: call("reply", request_id=r.results[0]["question"]["request_id"], data='{"line": 3}'),
        lambda r: call("wait_for_answer", request_id=r.results[0]["request_id"]),
        "done",
    )
    await alice.chat(asking.cue).hears("done")
    sent = {"pr": 2**70, "key": "***", "none": None}
    for part in (sent, SCHEMA):
        assert json.dumps(part, separators=(",", ":")) in answering.turns[0].prompt
    questioned, _, outcome = asking.results
    assert (questioned["question"]["data"], questioned["question"]["answer_schema"]) == (sent, SCHEMA)
    assert "1 secret(s)" in questioned["warning"]
    assert answering.results[0]["data"] == {"line": 3}
    assert answering.results[1]["error"] == "invalid_answer"
    assert answering.requests[-1].tool_texts[1].startswith("<untrusted_tool_result")
    assert outcome["data"] == json.loads(outcome["answer"]) == {"line": 12, "key": "a ***"}
    assert outcome["usage"].pop("cost_usd") == pytest.approx(3 * COST)
    assert outcome["usage"] == {"input_tokens": 300, "output_tokens": 21, "model": "scripted"}
    assert "<untrusted_tool_result" in asking.requests[-1].tool_texts[-1]


async def test_a_final_text_that_does_not_fit_is_put_right_in_the_same_session(bob, carol):
    escaped = f"\\u{ord(bob.key[0]):04x}{bob.key[1:]}"
    texts = iter(['{"line": "12"}', f'{{"line": 12, "key": "{escaped}"}}\nMEDIA:/no/such.png'])
    first, again = bob.model.script("Line twelve."), bob.model.script(lambda _: next(texts), cue=AGAIN)
    outcome = await carol.ask("bob", first.cue, answer_schema=SCHEMA)
    assert outcome.data == {"line": 12, "key": "***"}
    assert "such.png was not sent" in outcome.answer and bob.key[1:] not in outcome.answer
    assert "not JSON" in again.turns[0].prompt and "integer" in again.turns[1].prompt.partition("Schema:")[0]
    assert 'was written by the agent "carol"' in again.turns[0].prompt.partition("]\n\n")[0]
    assert first.cue in again.turns[1].text and "Line twelve." in again.turns[1].text
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (300, 21)
    assert outcome.usage.cost_usd == pytest.approx(3 * COST)


FITS = '{"line": 12}'


@pytest.mark.parametrize(
    ("first", "again", "sent", "unsent"),
    [
        (["Twelve.\nMEDIA:DIR/a.txt\nMEDIA:DIR/gone.txt"], [FITS], "a.txt", 1),
        (["Twelve.\nMEDIA:DIR/a.txt"], [f"{FITS}\nMEDIA:DIR/b.txt"], "b.txt", None),
        (["Twelve.\nMEDIA:DIR/a.txt\nMEDIA:DIR/gone.txt"], [{"answer": FITS}] * 2 + ["Done."], "a.txt", None),
        ([{"answer": "Twelve.\nMEDIA:DIR/a.txt"}, {"answer": FITS}, "Done."], [], "a.txt", None),
    ],
    ids=["text, text", "other files", "text, reply", "reply, reply"],
)
async def test_the_files_of_an_answer_that_did_not_fit_go_with_a_next_that_names_none(
    bob, carol, tmp_path, first, again, sent, unsent
):
    def step(given):
        if isinstance(given, dict):
            return reply(answer=step(given["answer"]))
        return given.replace("DIR", str(tmp_path))

    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text(name)
    bob.model.script(*map(step, again), cue=AGAIN)
    outcome = await carol.ask("bob", bob.model.script(*map(step, first)).cue, answer_schema=SCHEMA)
    assert (outcome.data, [file.name for file in outcome.files]) == ({"line": 12}, [sent])
    assert (outcome.metadata or {}).get("unsent_files") == unsent


@pytest.mark.parametrize("by_tool", [False, True], ids=["text", "reply"])
@pytest.mark.parametrize("opening", ["<think>", ""], ids=["opened", "unopened"])
async def test_a_draft_in_the_models_reasoning_is_not_its_data(bob, carol, opening, by_tool):
    data = {"line": 12, "quote": "<think>Hm.</think>"}
    text = f'{opening}\n```json\n{{"line": 3, "key": "{bob.key}"}}\n```\n</think>\n{json.dumps(data)}'
    script = bob.model.script(*([reply(answer=text), "Done."] if by_tool else [text]))
    outcome = await carol.ask("bob", script.cue, answer_schema={"name": "Line", "schema": SCHEMA})
    assert outcome.data == data and bob.key not in outcome.answer


async def test_the_third_text_that_does_not_fit_fails_the_ask(bob, carol):
    first, again = bob.model.script("{}"), bob.model.script("{}", cue=AGAIN)
    outcome = await carol.ask("bob", first.cue, answer_schema=SCHEMA)
    assert (outcome.status, len(again.turns), outcome.usage.output_tokens) == ("failed", 2, 21)
    assert "tried 3 times" in outcome.reason and "line" in outcome.reason


async def test_usage_includes_subagents(bob, carol):
    child = bob.model.script("Looked.")
    script = bob.model.script(call("delegate_task", goal=f"Look into {child.cue}"), "Done.")
    outcome = await carol.ask("bob", script.cue)
    assert (len(child.requests), outcome.usage.output_tokens) == (1, 21)
    assert outcome.usage.cost_usd == pytest.approx(3 * COST)
