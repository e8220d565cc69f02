"""Giving an ask the outcome of its turn."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from .acp import AskFailed, Unreachable
from .line import Line
from .outbox import Draft, Outbox
from .turns import Turn

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 1


async def send_answer(turn: Turn, line: Line, outbox: Outbox) -> None:
    """Keep trying through an outage. Raises AskFailed if the bridge will never take this answer."""
    try:
        text, files = turn.answer()
    except AskFailed as error:
        draft = turn.context.run(outbox.mask, str(error))
        reply: dict[str, Any] = {"error": draft.text}
    else:
        draft = await asyncio.to_thread(turn.context.run, outbox.draft, text, files)
        ids = await _uploaded(draft, outbox)
        # The turn is over, so only the asker can be told.
        notices = [f"[{sentence}]" for sentence in draft.report()]
        for notice in notices:
            logger.warning("Ask %s: %s", turn.ask.request_id, notice)
        reply = {"answer": "\n\n".join(filter(None, [draft.text, *notices])), "files": ids}
    reply |= {"request_id": turn.ask.request_id, "metadata": draft.metadata() or None}
    while (receipt := await line.perform("reply", reply)).get("error") == "unavailable":
        await asyncio.sleep(_RETRY_SECONDS)
    if not receipt["ok"]:
        raise AskFailed(f"The answer could not be sent. {receipt.get('detail', '')}")


async def _uploaded(draft: Draft, outbox: Outbox) -> list[str]:
    while True:
        with suppress(Unreachable):
            return await outbox.upload(draft)
        await asyncio.sleep(_RETRY_SECONDS)
