"""Files on every transport, and who may read them."""

import asyncio
import base64
import hashlib
import io
import os
import random

import nats
import pytest

from bridge import BridgeError
from bridge.protocol.sizes import CHUNK_BYTES

from ..harness.bridge import eventually
from ..harness.docs import blocks
from ..harness.transports import module_loop

pytestmark = module_loop

DATA = random.Random(1).randbytes(2 * CHUNK_BYTES + 17)


async def refusal(work):
    with pytest.raises(BridgeError) as caught:
        await work
    return caught.value


async def test_a_file_goes_with_an_ask_and_another_comes_back_with_the_answer(door, doors, tmp_path):
    async with door.connect("alice") as alice, doors["tls"].connect("bob") as bob:

        async def reverse(ask):
            back = await bob.upload((await bob.download(ask.files[0]))[::-1], f"re {ask.files[0].name}")
            assert (await bob.reply(ask.request_id, "reversed", files=[back.id])).ok
            return ""

        bob.on_ask(reverse)
        (tmp_path / "données.bin").write_bytes(DATA)
        sent = await alice.upload(tmp_path / "données.bin")
        assert (sent.size, sent.sha256) == (len(DATA), hashlib.sha256(DATA).hexdigest())
        outcome = await alice.ask("bob", "reverse this", files=[sent.id])
        assert (outcome.answer, outcome.files[0].name) == ("reversed", "re données.bin")
        await alice.download(outcome.files[0], tmp_path / "back")
        assert (tmp_path / "back").read_bytes() == DATA[::-1]


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES])
async def test_plain_nats_py_reads_what_the_client_reads(doors, size):
    async with doors["memory"].connect("alice") as alice:
        file = await alice.upload(DATA[:size], "notes.txt")
        assert await alice.download(file.id) == DATA[:size]
    async with await nats.connect(doors.secure.config.nats.url) as connection:
        store, out = await connection.jetstream().object_store("HERMES_FILES"), io.BytesIO()
        result = await store.get(file.id, writeinto=out)
        assert (out.getvalue(), result.info.description) == (DATA[:size], "notes.txt")


async def test_a_file_that_was_not_sent_to_you_is_as_unknown_as_one_that_never_was(doors):
    async with doors["ws"].connect("alice") as alice, doors["tls"].connect("carol") as carol:
        file = await alice.upload(b"private")
        for file_id in (file.id, "f-" + "0" * 24, "> *"):
            error = await refusal(carol.download(file_id))
            assert (error.code, error.message[:16]) == ("NOT_FOUND", "You have no file")
            outcome = await carol.ask("alice", "look", files=[file_id])
            assert (outcome.status, file_id in outcome.detail) == ("unknown_file", True)
            assert (await refusal(carol.send("alice", "look", files=[file_id]))).code == "NOT_FOUND"
        assert await carol.list_asks() == []


async def test_a_refused_ask_lets_nobody_read_its_file(doors):
    async with doors["ws"].connect("alice") as alice, doors["ws"].connect("dave", capacity=0) as dave:
        file = await alice.upload(b"private")
        assert (await alice.ask("dave", "look", files=[file.id])).status == "agent_offline"
        assert (await refusal(dave.download(file))).code == "NOT_FOUND"


async def test_a_reply_with_somebody_elses_file_is_refused_and_the_ask_stays_open(doors):
    async with doors["ws"].connect("alice") as alice, doors["ws"].connect("dave", capacity=0) as dave:
        hers, his = await alice.upload(b"hers"), await dave.upload(b"his")
        asked = (await alice.ask("dave", "send one", queue=True, wait_seconds=0)).request_id
        assert (await dave.reply(asked, "here", files=[hers.id])).error == "unknown_file"
        for _ in range(2):
            assert (await dave.reply(asked, "here", files=[his.id])).ok
        assert not (await dave.reply(asked, "here")).ok
        assert (await alice.wait_for_answer(asked)).files == [his]


async def test_a_question_and_its_answer_carry_files(doors):
    async with doors["ws"].connect("alice") as alice, doors["tls"].connect("bob") as bob:

        async def query(ask):
            answer = await bob.ask("alice", "this one?", files=[(await bob.upload(b"draft")).id])
            return (await bob.download(answer.files[0])).decode()

        bob.on_ask(query)
        outcome = await alice.ask("bob", "write it")
        assert await alice.download(outcome.question.files[0]) == b"draft"
        await alice.reply(outcome.question.request_id, "no", files=[(await alice.upload(b"final")).id])
        assert (await alice.wait_for_answer(outcome.request_id)).answer == "final"


async def test_every_target_of_a_fan_out_reads_the_file(doors):
    async with (
        doors["ws"].connect("alice") as alice,
        doors["tls"].connect("bob") as bob,
        doors["unix"].connect("carol") as carol,
    ):
        for bot in (bob, carol):

            async def read(ask, bot=bot):
                return (await bot.download(ask.files[0])).decode()

            bot.on_ask(read)
        asked = await alice.ask_agents(["bob", "carol"], "read", files=[(await alice.upload(b"both")).id])
        assert [outcome.answer for outcome in asked.results.values()] == ["both", "both"]


async def test_a_file_in_a_broadcast_message_can_be_read_and_passed_on(door, doors):
    async with door.connect("alice") as alice, doors["tls"].connect("bob") as bob:
        heard = asyncio.Queue()
        bob.on_message(heard.put_nowait)
        file = await alice.upload(b"minutes")
        await alice.send("*", "for all", files=[file.id])
        assert (await asyncio.wait_for(heard.get(), 20)).files == [file]
        async with door.connect("carol") as carol:
            assert (await refusal(carol.download(file))).code == "NOT_FOUND"
            await bob.send("carol", "you missed this", files=[file.id])
            assert await carol.download(file) == b"minutes"


@pytest.mark.parametrize(
    ("method", "args"),
    [("upload_chunk", {"offset": 5, "data": ""}), ("upload_finish", {"sha256": "0" * 64})],
)
async def test_a_gap_or_a_wrong_checksum_ends_the_upload_and_frees_its_room(doors, method, args):
    objects = doors.plain.relay.bus.files.objects
    async with doors["ws"].connect("alice") as alice:
        upload = {"id": (await alice.perform("upload_start"))["id"]}
        text = base64.b64encode(DATA).decode()
        await alice.perform("upload_chunk", upload | {"offset": 0, "data": text})
        assert await objects.count_chunks(upload["id"]) == 2
        assert (await refusal(alice.perform(method, upload | args))).code == "INVALID_ARGS"
        assert (await refusal(alice.perform("upload_finish", upload))).code == "NOT_FOUND"
        assert await objects.count_chunks(upload["id"]) == 0


async def test_an_upload_is_its_sessions_alone_and_goes_with_it(doors):
    objects = doors.plain.relay.bus.files.objects
    async with doors["ws"].connect("alice") as alice, doors["ws"].connect("bob") as bob:
        upload = {"id": (await alice.perform("upload_start"))["id"], "offset": 0}
        for data in ("not base64!", "é", 7):
            assert (
                await refusal(alice.perform("upload_chunk", upload | {"data": data}))
            ).code == "INVALID_ARGS"
        await alice.perform("upload_chunk", upload | {"data": base64.b64encode(DATA).decode()})
        assert (await refusal(bob.perform("upload_finish", upload))).code == "NOT_FOUND"
        assert await objects.count_chunks(upload["id"]) == 2

    async def cleared():
        return await objects.count_chunks(upload["id"]) == 0

    await eventually(cleared)


async def test_a_damaged_file_is_refused_and_leaves_the_destination_as_it_was(doors, tmp_path):
    async with doors["ws"].connect("alice") as alice:
        file = await alice.upload(b"right")
        objects = doors.plain.relay.bus.files.objects
        await objects.drop_chunks(file.id)
        await objects.add_chunk(file.id, 1, b"wrong")
        (tmp_path / "out").write_text("old")
        assert "checksum" in (await refusal(alice.download(file, tmp_path / "out"))).message
        assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


async def test_a_pipe_can_be_uploaded(doors):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write(b"piped")
    async with doors["ws"].connect("alice") as alice:
        assert await alice.download(await alice.upload(f"/dev/fd/{reading}")) == b"piped"
    os.close(reading)


async def test_the_manuals_example_runs(doors, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "server.log").write_text("ok\nERROR disk\nok\n")
    example = {}
    exec(blocks("docs/guides/files.md", "python")[0], example)
    async with doors["ws"].connect("alice") as alice, doors["ws"].connect("bob") as bob:
        example["serve"](bob)
        await example["send_log"](alice, "bob")
    assert (tmp_path / "errors.log").read_text() == "ERROR disk\n"
