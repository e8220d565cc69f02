"""A message as a new ask, or as the reply to a task's question."""

import asyncio
from collections.abc import Awaitable
from typing import NamedTuple

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import UnsupportedOperationError

from ...a2a_parts import NO_TEXT
from ...protocol import ids
from ...protocol.sizes import Fields
from ...protocol.tools import JOIN_AFTER_SECONDS
from . import contexts, files, reading
from .calls import A2aCall
from .contexts import Context
from .failures import Failure
from .tasks import OPEN, TaskIds

# When two messages race to begin a context, the loser waits this long for the winner's ask to be stored.
_RIVAL_SECONDS = (0.05, 0.25, 1, 4)


class _Sent(NamedTuple):
    """A message that is on its way. It holds none of the message, which a waiting call must not."""

    outcome: Awaitable[Fields]
    context_id: str | None
    accepted: Fields | None = None  # an earlier outcome of the same ask


async def send(call: A2aCall, message: a2a.Message, *, wait: bool) -> tuple[TaskIds, Fields]:
    """Return the task and its outcome so far. With `wait`, that is its end or a question, if they come."""
    sent = await _begin(call, message, {} if wait else {"wait_seconds": 0})
    outcome = await sent.outcome
    if outcome["status"] in ("rate_limited", "unavailable"):  # if only the wait was refused, there is a task
        if sent.accepted:
            outcome = sent.accepted
        elif "request_id" in outcome:
            outcome = await reading.outcome_now(call, outcome["request_id"])
    outcome = reading.checked(outcome)
    return TaskIds(outcome["request_id"], sent.context_id or outcome["conversation_id"]), outcome


async def _begin(call: A2aCall, message: a2a.Message, waiting: Fields) -> _Sent:
    content = call.take_content()
    parts = content.parts()
    if not (parts.text or parts.files or parts.data is not None or message.task_id):
        raise Failure("invalid_args", "The message is empty: give it text, data or a file.")
    stated = {
        "message_id": message.message_id,
        "context_id": message.context_id,
        "metadata": content.metadata(),
    }
    metadata = {"a2a": {key: value for key, value in stated.items() if value}}
    context = await contexts.find(call, message.context_id) if message.context_id else None
    task_id = message.task_id or (context and _task_with_question(call, context))
    questioned = await _question(call, task_id, message.context_id, context) if task_id else None
    text, file_ids = await files.store(call, parts)
    carried = {"data": parts.data, "files": file_ids, "metadata": metadata}

    if questioned:
        task, outcome = questioned
        answer = NO_TEXT if text is None and parts.data is None else text
        await _reply(call, {"request_id": outcome["question"]["request_id"], "answer": answer, **carried})
        working = {"status": "pending", "state": "working", "conversation_id": outcome["conversation_id"]}
        return _collecting(call, working | {"request_id": task.id}, task.context_id, waiting)

    ask = {"to": call.endpoint.to, "message": text or NO_TEXT, "queue": True, **carried}
    if context and (first := await _ask_first(call, context, message.context_id, ask)):
        return _collecting(call, first, message.context_id, waiting)
    ask |= waiting | {"conversation_id": context and context.conversation_id}
    return _Sent(call.wait("ask_agent", ask, keep_alive=not waiting), message.context_id)


def _collecting(call: A2aCall, accepted: Fields, context_id: str, waiting: Fields) -> _Sent:
    args = waiting | {"request_id": accepted["request_id"]}
    earlier = accepted if accepted["status"] == "pending" else None
    return _Sent(call.wait("wait_for_answer", args, keep_alive=not waiting), context_id, earlier)


async def _ask_first(call: A2aCall, context: Context, context_id: str, ask: Fields) -> Fields | None:
    """Make the ask that begins a made-up context. Return None if another message is that ask."""
    for pause in _RIVAL_SECONDS:
        if not (context.key and await _may_be_first(call, context, ask["metadata"])):
            break
        outcome = await call.perform("ask_agent", ask | {"idempotency_key": context.key, "wait_seconds": 0})
        if outcome["status"] != "idempotency_conflict":
            return reading.checked(outcome)
        if context.has_begun:
            break
        await asyncio.sleep(pause)
        context = await contexts.find(call, context_id)
    return None


async def _may_be_first(call: A2aCall, context: Context, metadata: Fields) -> bool:
    """Say whether a message begins its context, or looks like a client's retry of the one that did."""
    if not context.has_begun:
        return True
    first = call.relay.asks.get(ids.first_ask_of(context.conversation_id))
    if not first or call.relay.bus.clock.wall() - first.entry.started_at <= JOIN_AFTER_SECONDS * 1000:
        return False
    return (await reading.find(call, first.id)).get("metadata") == metadata


def _task_with_question(call: A2aCall, context: Context) -> str | None:
    """Some clients answer input-required with only the contextId."""
    asks = call.relay.asks
    waiting = [
        ask.id
        for ask in asks.by_conversation[context.conversation_id, call.target].values()
        if call.caller.made(ask.entry) and any(asks.questions(ask))
    ]
    if len(waiting) > 1:
        detail = f"Several tasks of this context wait for input, so give a taskId: {', '.join(waiting[:10])}."
        raise Failure("invalid_args", detail)
    return waiting[0] if waiting else None


async def _question(
    call: A2aCall, task_id: str, context_id: str, context: Context | None
) -> tuple[TaskIds, Fields]:
    """Return a task, and its outcome, which is a question."""
    exchange = await reading.find(call, task_id)
    task = TaskIds.of(exchange)
    if context and context_id != task.context_id and context.conversation_id != exchange["conversation_id"]:
        raise Failure("invalid_args", f"Task {task_id} is not in the context {context_id[:60]!r}.")
    outcome = await reading.outcome_now(call, task_id)
    if outcome["status"] != "question":
        standing = "is not waiting for input" if outcome["status"] in OPEN else "has ended"
        raise UnsupportedOperationError(
            f"Task {task_id} {standing}. For a new task in its context, send the contextId and no taskId."
        )
    return task, outcome


async def _reply(call: A2aCall, args: Fields) -> None:
    receipt = await call.perform("reply", args)
    if receipt.get("error") == "unknown_request":
        raise UnsupportedOperationError("The task's question has just ended, so this reply was not taken.")
    if not receipt["ok"]:
        raise Failure.of_refusal(receipt)
