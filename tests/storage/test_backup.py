"""The manual's backup and restore, command for command."""

import shutil
import subprocess

import pytest

from ..harness.bridge import BridgeProcess
from ..harness.docs import blocks


def bridge_in(directory):
    bridge = BridgeProcess(directory, admin_token=None)
    bridge.data_dir = directory / ".hermes-bridge"
    return bridge


async def admin_token(bridge):
    shown = await bridge.cli("admin", "token", "--config", bridge.config_path, "--data-dir", bridge.data_dir)
    assert shown.returncode == 0, shown.stderr
    return shown.stdout


async def echo(ask):
    return ask.message


@pytest.mark.lengthy
async def test_a_backup_restored_elsewhere_has_history_open_asks_files_and_the_admin_token(tmp_path):
    back_up, restore = blocks("docs/guides/backup.md", "sh")
    with bridge_in(tmp_path / "old") as old:
        admin = await admin_token(old)
        async with old.connect("alice") as alice, old.connect("bob") as bob:
            bob.on_ask(echo)
            talk = (await alice.ask("bob", "one")).conversation_id
            await alice.ask("bob", "two", conversation_id=talk)
            file = await alice.upload(b"kept")
            waiting = await alice.ask("dave", "later", files=[file.id], queue=True, wait_seconds=0)
    subprocess.run(back_up, shell=True, check=True, cwd=old.directory)

    new = bridge_in(tmp_path / "new")
    new.config_path.unlink()
    shutil.move(old.directory / "backup.tar.gz", new.directory)
    shutil.rmtree(old.directory)
    subprocess.run(restore, shell=True, check=True, cwd=new.directory)
    with new:
        assert await admin_token(new) == admin
        async with new.connect("alice") as alice, new.connect("dave") as dave:

            async def read(ask):
                return (await dave.download(ask.files[0])).decode()

            dave.on_ask(read)
            assert (await alice.wait_for_answer(waiting.request_id, wait_seconds=20)).answer == "kept"
            assert [turn.answer async for turn in alice.replay(conversation_id=talk)] == ["one", "two"]
