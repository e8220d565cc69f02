"""The shortcut for `SendMessage` answers as the SDK does."""

import json
import re

import pytest

from bridge.edge.a2a import shortcut

from .peers import message

VARYING = re.compile(r"\b[rcf]-[0-9a-f]{24}|\b[0-9a-f]{24}\b|\d{4}-\d\d-\d\dT[\d:.]+Z")
VALUES = (None, True, 0, 1.5, 10**30, "", "é\u2028", [], ["text/plain"], [1], {})
FIELDS = (
    "jsonrpc",
    "id",
    "method",
    "params.configuration",
    "params.configuration.acceptedOutputModes",
    "params.message.messageId",
    "params.message.role",
    "params.message.parts",
    "params.message.taskId",
    "params.message.metadata",
)
CHANGES = [
    *((field, value) for field in FIELDS for value in VALUES),
    *(("params.configuration.returnImmediately", value) for value in (False, None, 0, "false")),
    *(("params.message.contextId", value) for value in (None, 0, "", "mine", "x" * 5000)),
    *(("params.message.parts", [{"text": text}]) for text in ("fail now", "question now", "é \u2028\x00")),
    ("params.message.parts", [{"data": {"big": 10**30}}, {"raw": "AAEC", "filename": "a.bin"}]),
    ("params.message.taskId", "r-" + "0" * 24),
]


def request(field, value):
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("Hello")}}
    *parents, name = field.split(".")
    holder = body
    for parent in parents:
        holder = holder.setdefault(parent, {})
    holder[name] = value
    return body


async def meaning(response):
    response = await response
    return response.status_code, response.headers["content-type"], json.loads(VARYING.sub("-", response.text))


@pytest.mark.parametrize("to", ["bob", "nobody"])
async def test_each_variation_gets_the_answer_of_the_sdk(web, bob, to):
    """The shortcut knows the version only as `1.0`, and the SDK takes `1.0.0` for the same."""
    for field, value in CHANGES:
        answers = [
            await meaning(
                web.post(f"/a2a/{to}/", json=request(field, value), headers={"A2A-Version": version})
            )
            for version in ("1.0", "1.0.0")
        ]
        assert answers[0] == answers[1], (field, value)


@pytest.mark.parametrize(("version", "is_taken"), [(b"1.0", True), (b"1.0.0", False), (b"0.3", False)])
def test_the_shortcut_takes_the_usual_request_of_its_own_version(version, is_taken):
    body = json.dumps(request("params.configuration", {})).encode()
    assert bool(shortcut.plain_send({"headers": [(b"a2a-version", version)]}, body)) is is_taken
