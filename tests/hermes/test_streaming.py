"""An asker watches the answer as the model writes it."""

import asyncio

import pytest

from .bot import PATIENCE, until
from .model import Gate, Streamed, call

pytestmark = pytest.mark.slow


class Watcher:
    """Keeps every text that an ask has shown."""

    def __init__(self, client, asked):
        self.updates = client.watch(asked.request_id)
        self.texts = [""]

    async def sees(self, text):
        async with asyncio.timeout(PATIENCE):
            while self.texts[-1] != text:
                update = await anext(self.updates)
                self.texts.append(("" if update.replace else self.texts[-1]) + update.text)


async def test_the_answer_streams_without_secrets_paths_or_the_text_before_a_tool_call(bob, carol, tmp_path):
    (tmp_path / "notes.txt").write_text("The notes.")
    gates = [Gate(" "), Gate("Key: "), Gate(bob.key[20:]), Gate("end.")]
    tag = [".\nMED", f"IA:{tmp_path}", "/notes.txt\nThe "]
    script = bob.model.script(
        Streamed(["Let me look.", gates[0], call("list_agents")]),
        Streamed([gates[1], bob.key[:20], gates[2], *tag, gates[3]]),
    )
    asked = await carol.ask("bob", script.cue, wait_seconds=0)
    watcher = Watcher(carol, asked)
    for gate, text in zip(gates, ["Let me look.", "", "Key: ", "Key: ***.\n\nThe "], strict=True):
        await watcher.sees(text)
        gate.open()
    outcome = await carol.wait_for_answer(asked.request_id)
    assert (outcome.answer, len(outcome.files)) == ("Key: ***.\nThe end.", 1)
    assert all("Key: ***.\n\nThe ".startswith(text) or text.startswith("Let") for text in watcher.texts)


async def test_a_secret_that_the_token_limit_cuts_in_two_is_not_shown(bob, carol):
    gate = Gate("Done.")
    bob.model.script(Streamed([f"{bob.key[20:]} and more. ", gate]), cue="truncated")
    first = bob.model.script(Streamed([f"Key: {bob.key[:20]}"], finish="length"))
    asked = await carol.ask("bob", first.cue, wait_seconds=0)
    await until(lambda: gate.reached)
    watcher = Watcher(carol, asked)
    await watcher.sees("Key: ")
    gate.open()
    later = [update.text async for update in watcher.updates]
    assert not any(later)
    assert (await carol.wait_for_answer(asked.request_id)).answer == "Key: *** and more. Done."
