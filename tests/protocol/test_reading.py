"""Finding the data in an answer's text, and the schema in a response format."""

import json

import pytest

from bridge.protocol.content import bare_schema, read_object

DRAFT = '```json\n{"v": 3}\n```'
FINAL = '```json\n{"v": 4}\n```'
TAGS = [
    ("<think>", "</think>"),
    ("<THINKING>", "</Thinking>"),
    ('<reasoning effort="high">', "</reasoning>"),
    ("<thought>", "</thought>"),
    ("<REASONING_SCRATCHPAD>", "</REASONING_SCRATCHPAD>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
each_tag = pytest.mark.parametrize(("opening", "closing"), TAGS, ids=[ascii(tag) for tag, _ in TAGS])


@pytest.mark.parametrize(
    "text",
    [
        '{"a":"```"}',
        ' \n{"a":"```"}\n',
        '```\n{"a":"```"}\n```',
        '```JSON\r\n{"a":"```"}\r\n```\r\nBye',
        '~~~json\n{"a":"```"}~~~',
        '```python\nx = {}\n```\nSo:\n```json\n{"a":"```"}\n```',
        '```\n$ make\n```\nSo:\n```json\n{"a":"```"}\n```',
        '```json\n{"a":"```"}\n```\nOnce more:\n```json\n{ "a": "```" }\n```',
    ],
)
def test_json_is_found_in_a_fence_or_not(text):
    assert read_object(text) == {"a": "```"}


@each_tag
@pytest.mark.parametrize("answer", [FINAL, '{"v": 4}'], ids=["fenced", "bare"])
def test_answer_is_what_lies_outside_the_reasoning(opening, closing, answer):
    for text in (
        f"{opening}\n{DRAFT}\n{closing}{answer}",
        f"{answer}\n{opening}\n{DRAFT}\n{closing}",
        f"{opening}a{closing}\n{opening}\n{DRAFT}\n{closing}\n{answer}",
        f"{DRAFT}\n{closing}\n{answer}",
        f'{{"v": 3}}{closing}{answer}',
        f"{answer}\n{opening}\n{DRAFT}",
    ):
        assert read_object(text) == {"v": 4}, text


@each_tag
def test_reasoning_alone_is_no_answer(opening, closing):
    for text in (f"{opening}\n{DRAFT}\n{closing}Four.", f"Well. {opening}\n{DRAFT}", f"{DRAFT}\n{closing}"):
        with pytest.raises(ValueError, match="apart from its reasoning, it is not JSON"):
            read_object(text)


@each_tag
@pytest.mark.parametrize("indent", [None, 2])
def test_tag_inside_a_json_string_is_data(opening, closing, indent):
    data = {closing: f'"{opening}a{closing}', "list": [closing, 1, f"{opening}\\"]}
    text = json.dumps(data, indent=indent, ensure_ascii=False)
    for answer in (text, f"Here:\n```json\n{text}\n```", f"{opening}Perhaps {text}?{closing}{text}"):
        assert read_object(answer) == data


@pytest.mark.parametrize(
    "text",
    [
        f'{DRAFT}\nHe said: "odd</think>{{"v": 4}}',
        f"<think>I write <think> first.\n{DRAFT}\n</think>\n{FINAL}",
        f"<think><think></think>\n{DRAFT}\n</think>\n{FINAL}",
        f"{FINAL}\n<thinking><reflection>Hm.</reflection>\n{DRAFT}",
        f"<think>\n{DRAFT}</think>{FINAL}",
        f"<think>\n```json\n{{</think>{FINAL}",
        f"I took out `<think>`.\n{FINAL}\nAnd `</think>` too.",
        f"<think/><thinker>\n{FINAL}",
    ],
)
def test_untidy_reasoning_and_tags_that_are_only_mentioned_do_not_mislead(text):
    assert read_object(text) == {"v": 4}


@pytest.mark.parametrize(("last", "cause"), [(FINAL, "several fences"), ('```json\n{"v": ', "not JSON")])
def test_draft_with_no_tags_is_not_taken_for_the_answer_that_follows_it(last, cause):
    with pytest.raises(ValueError, match=cause):
        read_object(f"{DRAFT}\nNo, wait:\n{last}")


@pytest.mark.parametrize("start", ["```", "</think>```", '</think>,"'])
@pytest.mark.parametrize(
    "filler", [" ", "\t", "`", "\n", "\n ", "\n``` ", "<think ", ',"', ',\\"', "`<", ", "]
)
def test_long_answer_that_only_begins_like_a_fence_a_tag_or_a_string_is_refused_at_once(start, filler):
    """A search that backtracks would take most of an hour over this."""
    with pytest.raises(ValueError, match="not JSON"):
        read_object(start + filler * (500_000 // len(filler)) + "x")


SCHEMA = {"type": "object", "required": ["v"]}


@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "V", "strict": True, "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"name": "V", "schema": SCHEMA}},
        {"type": "json_schema", "name": "V", "strict": None, "schema": SCHEMA},
        {"type": "json_schema", "schema": SCHEMA},
        {"type": "json_schema", "json_schema": SCHEMA},
    ],
)
def test_response_format_stands_for_the_schema_inside_it(wrapped):
    assert bare_schema(wrapped) == SCHEMA


def test_response_formats_description_stays_with_its_schema():
    assert bare_schema({"description": "A vote.", "schema": SCHEMA}) == SCHEMA | {"description": "A vote."}


@pytest.mark.parametrize("schema", [{"type": "object", "schema": SCHEMA}, {"required": ["a"], "schema": {}}])
def test_schema_with_a_keyword_of_its_own_is_not_unwrapped(schema):
    assert bare_schema(schema) == schema


def test_draft_that_has_1_where_the_answer_has_true_is_not_taken():
    assert read_object('```json\n{"v": 1}\n```\nNo, wait:\n```json\n{"v": true}\n```')["v"] is True
