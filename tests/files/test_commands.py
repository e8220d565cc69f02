"""Files from a shell."""

import json

import pytest


@pytest.mark.lengthy
async def test_a_file_goes_with_ask_and_with_reply_and_download_saves_it(shared_bridge, tmp_path):
    cli, sent, back, saved = shared_bridge.cli, tmp_path / "in put", tmp_path / "back", tmp_path / "saved"
    sent.write_bytes(b"\x00\xff there")
    back.write_bytes(b"\r\n back")
    asked = await cli("ask", "bob", "look", "--file", sent, "--queue", "--wait", "0", "--json", name="alice")
    request_id = json.loads(asked.stdout)["request_id"]
    async with shared_bridge.connect("bob", capacity=0) as bob, shared_bridge.connect("alice") as alice:
        (file,) = (await bob.list_asks())[0].files
        assert (file.name, (await cli("download", file.id, "-", name="bob")).stdout) == (
            "in put",
            b"\x00\xff there",
        )
        assert (await cli("reply", request_id, "seen", "--file", back, name="bob")).returncode == 0
        (file,) = (await alice.wait_for_answer(request_id)).files
    refused = await cli("download", file.id, saved, name="carol")
    assert (refused.returncode, b"You have no file" in refused.stderr, saved.exists()) == (1, True, False)
    await cli("download", file.id, saved, name="alice")
    assert saved.read_bytes() == b"\r\n back"
