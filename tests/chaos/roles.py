"""Asking and answering as a careful client does: repeat what was not confirmed, and note every result."""

import asyncio
import itertools
import random
import secrets

from .journal import abridged

_WAIT_SECONDS = 20
_AGAIN = ("unavailable", "agent_offline")


def _backoff(failures):
    return random.uniform(0.5, 1) * min(0.5 * (failures + 1), 5)


async def ask(perform, journal, sender, to, message, *, cancel_after=None, greedy=False, **options):
    """See one ask through to its outcome, answering its questions. A `greedy` one takes a refusal."""
    again = _AGAIN if greedy else (*_AGAIN, "rate_limited")

    async def call(operation, **arguments):
        for failures in itertools.count():
            outcome = await perform(operation, **arguments)
            fields = {name: outcome.get(name) for name in ("status", "request_id", "answer")}
            unsure = outcome["status"] == "pending" and "not known" in outcome["detail"]
            journal.write("told", message=message, unsure=unsure, **fields)
            if outcome["status"] not in again:
                return outcome
            await asyncio.sleep(max(_backoff(failures), outcome.get("retry_after_ms", 0) / 1000))

    journal.write("asked", message=message, sender=sender, to=to, child="parent_id" in options, greedy=greedy)
    wait = _WAIT_SECONDS if cancel_after is None else cancel_after
    outcome = await call(
        "ask_agent", to=to, message=message, idempotency_key=abridged(message), wait_seconds=wait, **options
    )
    request_id = outcome.get("request_id")
    if request_id and cancel_after is not None:
        journal.write("cancelling", request_id=request_id)
        outcome = await call("cancel_ask", request_id=request_id)
    while outcome["status"] in ("pending", "question"):
        if question := outcome.get("question"):
            await reply(perform, journal, question["request_id"], question["message"])
        outcome = await call("wait_for_answer", request_id=request_id, wait_seconds=_WAIT_SECONDS)
    # Once more, perhaps of the other bridge: it must not have changed.
    while (
        request_id
        and (await call("wait_for_answer", request_id=request_id, wait_seconds=0))["status"] == "pending"
    ):
        await asyncio.sleep(0.5)
    return outcome


async def reply(perform, journal, request_id, message):
    """Give an answer that no other attempt gives, so that history shows which one won."""
    answer = f"{message} / {secrets.token_hex(6)}"
    journal.write("replying", request_id=request_id, message=message, answer=answer)
    while True:
        receipt = await perform("reply", request_id=request_id, answer=answer)
        if receipt.get("error") != "unavailable":
            break
        await asyncio.sleep(0.5)
    journal.write("replied", request_id=request_id, answer=answer, ok=receipt["ok"])
    return answer
