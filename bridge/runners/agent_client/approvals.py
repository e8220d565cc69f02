"""Who decides whether the agent may use a tool. It is never the asker, unless the operator names it."""

import asyncio
import logging
import os
import textwrap
from contextlib import suppress

from ...client import BridgeError
from ...protocol.content import json_text
from ...protocol.sizes import Fields
from ..runner import Job

logger = logging.getLogger("bridge")

_WITHDRAW_SECONDS = 2


def _command_of(call: Fields) -> str | None:
    """The model writes a tool's input, so a `command` in it proves nothing. The agent gives the kind."""
    match call:
        case {"kind": "execute", "raw_input": {"command": str(command)}}:
            return command
        case {"kind": "execute", "raw_input": {"command": list(words)}}:
            return json_text(words)
    return None


def action_of(call: Fields) -> str:
    """Return the command of a tool call, or else its title."""
    return _command_of(call) or str(call.get("title") or "a tool with no title")


def _shown(text: str) -> str:
    """Indent the agent's text, so that none of it passes for ours, and spell out what would not be seen."""
    visible = "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
    return textwrap.indent(visible, "    ", lambda _: True)


def request_for(job: Job, call: Fields) -> tuple[str, Fields]:
    """Return the words and the data of the ask to the approver."""
    ask, command = job.ask, _command_of(call) or None
    if command:
        details = {name: value for name, value in call["raw_input"].items() if name != "command"}
    else:
        details = call.get("raw_input") or call.get("content") or call.get("locations") or {}
    paragraphs = [
        f"{json_text(ask.to)} is working for {json_text(ask.sender)} in {os.getcwd()}, "
        f"and wants to {'run this command' if command else 'use this tool'}:",
        _shown(action_of(call)),
    ]
    if details:
        paragraphs += ["With:", _shown(json_text(details))]
    paragraphs.append("Answer `allow` to allow it this once. Any other answer denies it.")
    permission = {
        "agent": ask.to,
        "asker": ask.sender,
        "request_id": ask.request_id,
        "command": command,
        "title": call.get("title"),
        "kind": call.get("kind"),
        "directory": os.getcwd(),
    }
    return "\n\n".join(paragraphs), {"permission": permission, "choices": ["allow", "deny"]}


async def is_approved(job: Job, approver: str | None, call: Fields) -> bool:
    """Ask the approver, if there is one. If this is cancelled, the request is withdrawn."""
    if approver is None:
        why = "there is no --approver"
    else:
        job.ask.progress(f"Waiting for {approver} to allow: {action_of(call)}")
        try:
            why = await _objection(job, approver, call)
        except BridgeError as error:
            why = error.message
    verdict = f"denied, since {why}" if why else f"allowed by {approver!r}"
    logger.info("Ask %s: %r was %s", job.ask.request_id, action_of(call)[:500], verdict)
    return not why


async def _objection(job: Job, approver: str, call: Fields) -> str:
    """Return why the call is not allowed; nothing if it is."""
    client, (message, data) = job.client, request_for(job, call)
    outcome = await client.ask(approver, message, data=data, parent_id=job.ask.request_id, wait_seconds=0)
    try:
        while outcome.request_id and outcome.status in ("pending", "question"):
            if outcome.question:
                await client.reply(outcome.question.request_id, error="Answer `allow` or `deny`.")
            outcome = await client.wait_for_answer(outcome.request_id)
    except asyncio.CancelledError:
        with suppress(BridgeError, TimeoutError):
            await asyncio.wait_for(client.cancel_ask(outcome.request_id or ""), _WITHDRAW_SECONDS)
        raise
    if not outcome.ok:
        return f"the ask to {approver!r} ended as {outcome.status}: {outcome.detail}"
    answer = (outcome.answer or "").strip()
    return "" if answer.lower() == "allow" else f"{approver!r} answered {answer[:200]!r}"
