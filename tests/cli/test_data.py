"""`--data`, `--schema`, and an answer that is shown as it is written."""

import asyncio
import json

import click
import pytest

from bridge.cli.asking.objects import _read_object
from tests.harness.bridge import eventually

from .shell import login, on_terminal, started

SCHEMA = {"properties": {"line": {"type": "integer"}}, "required": ["line"]}


@pytest.mark.lengthy
async def test_ask_and_reply_take_data_and_a_schema(bridge, asker, target, tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    args = "ask", target, "Which?", "--queue", "--data", '{"pr": 7}', "--schema", tmp_path / "schema.json"
    with started(*args, **login(bridge, asker)) as asking:
        async with bridge.connect(target, capacity=0) as client:
            (ask,) = await client.list_asks(open_only=True, wait_seconds=60)
        assert (ask.data, ask.answer_schema) == ({"pr": 7}, SCHEMA)
        wrong = await bridge.cli("reply", ask.request_id, "--data", '{"line": "x"}', name=target)
        assert wrong.returncode == 1 and b"$.line" in wrong.stderr
        right = await bridge.cli("reply", ask.request_id, "--data", "-", name=target, stdin=b'{"line": 12}')
        assert right.returncode == await asking.exit_status() == 0
        assert asking.out() == '{"line":12}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_as_people_save_it_gives_the_same_object(tmp_path, encoding):
    path = tmp_path / "data.json"
    path.write_text('{\n  "é": 9007199254740993\n}\n', encoding=encoding, newline="\r\n")
    for given in (str(path), f"@{path}"):
        assert _read_object(None, None, given) == {"é": 2**53 + 1}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("[1]", "not an object"),
        ("missing.json", "neither JSON nor the name of a file"),
        ("@missing.json", "cannot read missing.json"),
        ('{"a": NaN}', "NaN"),
        ('{"a":' * 10_000 + "1" + "}" * 10_000, "too deep"),
        ("/dev/zero", "over 4.0 MiB"),
    ],
    ids=lambda text: text[:14],
)
def test_what_is_no_object_is_refused_with_the_cause(given, cause):
    with pytest.raises(click.BadParameter, match=cause):
        _read_object(None, None, given)


async def test_run_streams_its_commands_output_and_gives_it_the_data(bridge, asker, target, tmp_path):
    script = f"tail -n 1; printf ' \\303'; until [ -e {tmp_path}/go ]; do sleep 0.05; done; printf '\\251'"
    with started("run", "--", "sh", "-c", script, **login(bridge, target)):
        async with bridge.connect(asker, capacity=0) as client, asyncio.timeout(60):
            asked, text = await client.ask(target, "?", data={"pr": 7}, queue=True, wait_seconds=0), ""
            async for update in client.watch(asked.request_id):
                if (text := text + update.text) == '{"pr":7} ':
                    (tmp_path / "go").touch()
    assert update.answer == '{"pr":7} é'


def writer(go, answer):
    async def write(ask):
        ask.write("First \x1b[2J")
        await go.wait()
        return answer

    return write


async def test_stream_goes_to_standard_error_and_a_pipe_gets_exactly_the_stored_answer(bridge, asker, target):
    go = asyncio.Event()
    async with bridge.connect(target) as bot:
        bot.on_ask(writer(go, "Other\r\n"))
        with started("ask", target, "?", "--stream", **login(bridge, asker)) as asking:
            await asking.says("First \\x1b[2J")
            assert asking.out() == ""
            go.set()
            assert await asking.exit_status() == 0
            assert asking.out() == "Other\r\n"


@pytest.mark.parametrize(
    ("answer", "screen"),
    [
        ("First \x1b[2J and last", "First \\x1b[2J and last\r\n"),
        ("Other", "First \\x1b[2J\r\n(the answer:)\r\nOther\r\n"),
    ],
    ids=["goes on", "differs"],
)
async def test_terminal_shows_the_text_as_it_comes_and_ends_with_the_answer(
    bridge, asker, target, answer, screen
):
    go = asyncio.Event()
    async with bridge.connect(target) as bot:
        bot.on_ask(writer(go, answer))
        with on_terminal("ask", target, "?", **login(bridge, asker)) as (asking, _):
            await asking.says("First")
            go.set()
            assert await asking.exit_status() == 0
            await eventually(lambda: "follow up" in asking.out())
            assert asking.out().startswith(screen)
