"""What the demo asks of its agents. Every step checks what comes back."""

from typing import Any

import click
from pydantic import BaseModel

from ...client import Client, Outcome


def _heading(sender: str, to: str) -> str:
    return f"  {sender:>8} -> {to:<8}  "


def _indented(text: str) -> str:
    return text.replace("\n", "\n" + " " * len(_heading("", "")))


def say(sender: str, to: str, text: str) -> None:
    click.echo(_heading(sender, to) + _indented(text))


def _expect(name: str, outcome: Outcome, status: str, text: str) -> Outcome:
    said = outcome.answer or outcome.reason or (outcome.question.message if outcome.question else "")
    if outcome.status != status or text not in said:
        raise click.ClickException(
            f"Expected {status} with {text!r} from {name}, but got {outcome.status}: {said or outcome.detail}"
        )
    say(name, "you", said if outcome.ok else f"[{status}] {said}")
    return outcome


async def _ask(you: Client, to: str, message: str, **options: Any) -> Outcome:
    say("you", to, message)
    return await you.ask(to, message, **options)


async def _ask_and_reply(you: Client, to: str, message: str, *, asks: str, reply: str, answers: str) -> None:
    """Expect a question with `asks` in it, reply to that, and expect an answer with `answers` in it."""
    asked = _expect(to, await _ask(you, to, message), "question", asks)
    assert asked.question and asked.request_id
    say("you", to, reply)
    await you.reply(asked.question.request_id, reply)
    _expect(to, await you.wait_for_answer(asked.request_id), "ok", answers)


async def conversation(you: Client) -> None:
    """A conversation of two turns"""
    first = _expect("tally", await _ask(you, "tally", "Add 12 and 30."), "ok", "42")
    second = await _ask(you, "tally", "Now add 8.", conversation_id=first.conversation_id)
    _expect("tally", second, "ok", "50")


async def chain(you: Client) -> None:
    """A chain: helpdesk asks network before it answers"""
    _expect("helpdesk", await _ask(you, "helpdesk", "Is anything down?"), "ok", "agents are online")


async def question(you: Client) -> None:
    """A question back to the asker"""
    await _ask_and_reply(you, "travel", "Plan my trip.", asks="city", reply="Lyon", answers="Lyon")


async def permission(you: Client) -> None:
    """A request for permission, as a coding agent makes"""
    await _ask_and_reply(you, "janitor", "Tidy up.", asks="rm -r", reply="allow", answers="You allowed it")


async def fan_out(you: Client) -> None:
    """One message to two agents at once"""
    expected, message = {"network": "online", "tally": "7"}, "Report on day 7."
    for name in expected:
        say("you", name, message)
    outcomes = await you.ask_agents(list(expected), message)
    for name, text in expected.items():
        _expect(name, outcomes.results[name], "ok", text)


async def failure(you: Client) -> None:
    """A failure, in the agent's own words"""
    _expect("tally", await _ask(you, "tally", "Add a few."), "failed", "no number")


async def slow_ask(you: Client) -> None:
    """A slow ask: the wait ends, and the ask goes on"""
    outcome, note = await _ask(you, "backup", "Back everything up.", wait_seconds=0), None
    while outcome.status == "pending" and outcome.request_id:
        if outcome.note != note:
            say("backup", "you", f"[pending] {(note := outcome.note)}")
        outcome = await you.wait_for_answer(outcome.request_id, wait_seconds=0.2)
    _expect("backup", outcome, "ok", "Copied")


async def streaming(you: Client) -> None:
    """An answer, as it is written"""
    asked, written = await _ask(you, "scribe", "Add 2 and 3.", wait_seconds=0), ""
    assert asked.request_id
    click.echo(_heading("scribe", "you"), nl=False)
    async for update in you.watch(asked.request_id):
        piece = (update.answer or "").removeprefix(written) if update.ok else update.text
        click.echo(_indented(piece), nl=False)
        written += piece
    click.echo()
    if not update.ok or written != update.answer:
        raise click.ClickException(f"Expected scribe's pieces to make its answer, but got {written!r}.")


class Census(BaseModel):
    """The schema that the answer of `census` must fit."""

    agents: int
    online: int


async def data_and_file(you: Client) -> None:
    """Data that fits a schema, and a file"""
    outcome = _expect("census", await _ask(you, "census", "Count us.", answer_schema=Census), "ok", "online")
    names = (await you.download(outcome.files[0])).decode().split()
    say("census", "you", f"[{outcome.files[0].name}] {', '.join(names)}")
    if len(names) != outcome.data.agents:
        raise click.ClickException(f"Expected {outcome.data.agents} names in the file of census.")


_STEPS = (conversation, chain, question, permission, fan_out, failure, slow_ask, streaming, data_and_file)


async def tour(you: Client) -> None:
    """Raises ClickException at the first outcome that is not as it should be."""
    for step in _STEPS:
        click.secho(f"\n{step.__doc__}", bold=True)
        await step(you)
