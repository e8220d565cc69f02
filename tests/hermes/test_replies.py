"""What a model meant by a call of `reply`, however it wrote the call. These need no Hermes."""

import json
from types import SimpleNamespace

import pytest

from adapter.replies import replies

WAYS = {
    "directly": lambda name, text: (name, text),
    "as a string in tool_call": lambda name, text: (
        "tool_call",
        json.dumps({"name": name, "arguments": text}),
    ),
    "in tool_call": lambda name, text: ("tool_call", f'{{"name": "{name}", "arguments": {text}}}'),
    "in a batch": lambda name, text: (
        "tool_call",
        f'{{"calls": [{{"name": "log", "arguments": {{"error": "Not ours."}}}}, '
        f'{{"name": "{name}", "arguments": {text}}}]}}',
    ),
}


def read(name, arguments):
    return list(replies([SimpleNamespace(function=SimpleNamespace(name=name, arguments=arguments))]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "text",
    [
        """{"request_id": "r-1", "error": "It can't be done"}""",
        """{"request_id": r-1, "error": "It can't be done"}""",
        """{"request_id": "r-1" "error": "It can't be done"}""",
        """{"error": "It can't be done", "request_id": "r-1",}""",
        """{'request_id': 'r-1', 'error': 'It can't be done'}""",
        """{request_id: "r-1", error: "It can't be done"}""",
        """{"request_id": "r-1", "data": {"error": "Another"} "error": "It can't be done"}""",
        """{\n  "request_id": "r-1",\n  "error": "It can't be done",\n}""",
    ],
)
def test_an_error_and_the_ask_that_it_is_for_are_read(way, text):
    assert read(*WAYS[way]("reply", text)) == [{"request_id": "r-1", "error": "It can't be done"}]


def test_an_error_that_is_cut_off_is_read():
    assert read("reply", '{"error": "It cannot be') == [{"request_id": None, "error": "It cannot be"}]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("reply", '{"request_id": r-1, "data": {"error": "Not found"}}'),
        ("reply", '{"request_id": r-1, "data": {"rows": [{"error": "Not found"}]'),
        ("reply", '{"request_id": "r-1", "answer": "It gave {"code": 4, "error": "Not found"} again"}'),
        ("reply", '{"request_id": r-1, "answer": "It gave {\\"error\\": \\"Not found\\"}"}'),
        ("reply", """{"request_id": r-1, "answer": "It gave 'error': 'Not found'"}"""),
        ("reply", '{"request_id": r-1, "answer": "Fine", "error": None}'),
        ("reply", '{"request_id": r-1, "answer": "Fine", "error": ""}'),
        ("reply", "[" * 10_000),
        ("write_file", '{"kind": "reply", "name": "reply", "error": "Not found",,}'),
    ],
    ids=range(9),
)
def test_an_error_that_is_no_argument_of_reply_is_not_read(way, name, text):
    assert read(*WAYS[way](name, text)) == []


def test_a_broken_call_in_a_batch_does_not_hide_the_next():
    calls = [None, {"name": "reply", "arguments": "{"}, {"name": "reply", "arguments": {"answer": "Yes"}}]
    assert read("tool_call", json.dumps({"calls": calls})) == [{"answer": "Yes"}]
