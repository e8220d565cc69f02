"""One prompt to the agent, and all that it says and asks until it stops."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from acp import schema

from ...client import AskFailed
from ...protocol.sizes import MAX_TEXT_BYTES, Fields
from ..runner import Job
from .approvals import action_of, is_approved
from .attachments import Attachment, own_file
from .process import AgentError, AgentProcess
from .sessions import Session

logger = logging.getLogger("bridge")

_STOP_SECONDS = 5
_STOPPED_EARLY = {
    "max_tokens": "reached its limit of tokens",
    "max_turn_requests": "reached its limit of model calls in one turn",
    "refusal": "refused",
    "cancelled": "cancelled its turn",
}
_QUOTED_CHARS = 2000


class _Result(schema.PromptResponse):
    """Agents report a turn's tokens here, where the SDK no longer looks for them."""

    usage: schema.Usage | None = None


class Ignored(AskFailed):
    """The agent refused a prompt without a word."""


class Turn:
    """Streams the agent's messages, notes its tool calls, and keeps its last message as the answer."""

    def __init__(self, job: Job, session: Session, process: AgentProcess, approver: str | None) -> None:
        self.attachments: list[Attachment] = []
        self.denied: str | None = None  # what was denied, if the agent has said nothing since
        self._job = job
        self._session = session
        self._process = process
        self._approver = approver
        self._pieces: list[str] = []
        self._length = 0
        self._message_id: str | None = None
        self._message_is_over = True
        self._has_used_tools = False
        self._calls: defaultdict[str, Fields] = defaultdict(dict)
        self._approvals: set[asyncio.Task[bool]] = set()

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    async def run(self, text: str, attachments: Sequence[Attachment] = ()) -> None:
        """Raises AskFailed unless the turn runs to its end. Cancelling this stops the agent."""
        session, process = self._session, self._process
        request = schema.PromptRequest(
            session_id=session.id, prompt=[schema.TextContentBlock(text=text), *attachments]
        )
        process.listeners[session.id] = self
        session.was_interrupted, session.is_forgotten = True, False
        prompt = asyncio.create_task(process.call("session/prompt", request, _Result, None))
        try:
            await asyncio.wait([prompt])
        finally:
            del process.listeners[session.id]
            await asyncio.gather(self._withdraw_approvals(), self._stop(prompt))
            self._job.last_words = str(process.last_words)
        result = prompt.result()
        session.was_interrupted = False
        if result.usage:
            session.meter.read_tokens(result.usage)
        if result.stop_reason == "refusal" and not (self.text or self._has_used_tools):
            raise Ignored("The agent refused.")
        if result.stop_reason != "end_turn" and not self.denied:
            why = _STOPPED_EARLY[result.stop_reason]
            raise AskFailed(f"The agent {why}.\n{self.text[-_QUOTED_CHARS:]}")

    async def _withdraw_approvals(self) -> None:
        for approval in self._approvals:
            approval.cancel()
        await asyncio.gather(*self._approvals, return_exceptions=True)

    async def _stop(self, prompt: asyncio.Task[_Result]) -> None:
        """Stop a turn that is still open. An agent that will not stop is ended."""
        if prompt.done():
            prompt.exception()  # else asyncio would log an error that came together with a cancel
            return
        try:
            with suppress(AgentError, TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await self._process.cancel(self._session.id)
                    await prompt
        finally:
            if not prompt.done() or prompt.cancelled():
                logger.warning("The agent would not stop its turn, so its process is ended.")
                prompt.cancel()
                await self._process.close()

    def heard(self, update: object) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._write(text, update.message_id)
            case schema.AgentMessageChunk(content=schema.ResourceContentBlock() as link) if not own_file(
                link
            ):
                self._write(f"[{link.name}]({link.uri})", update.message_id)
            case schema.AgentMessageChunk(content=block) if not isinstance(block, schema.TextContentBlock):
                self.attachments.append(block)
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._message_is_over |= isinstance(update, schema.ToolCallStart)
                self._has_used_tools = True
                self._learn(update)
                if update.title:
                    self._job.ask.progress(update.title)
            case schema.UsageUpdate(cost=schema.Cost() as cost):
                self._session.meter.read_cost(cost)

    def _write(self, text: str, message_id: str | None) -> None:
        is_new = self._message_is_over or (message_id or self._message_id) != self._message_id
        if is_new and not text.strip():
            return
        if is_new:
            text = text.lstrip("\n")  # Hermes parts its messages so
            self._pieces, self._length, self.denied = [], 0, None
            self._message_id, self._message_is_over = message_id, False
        if self._length <= MAX_TEXT_BYTES:  # that much is refused for its size already
            text = text.encode(errors="replace").decode()
            self._pieces.append(text)
            self._length += len(text)
            self._job.ask.write(text, replace=is_new)

    def _learn(self, call: schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate) -> Fields:
        """Each mention of a call gives only what has changed. Return all that is known of it."""
        known = self._calls[call.tool_call_id]
        given = call.model_dump(
            include={"title", "kind", "raw_input", "content", "locations"}, exclude_none=True
        )
        known.update({key: value for key, value in given.items() if value})
        if call.status in ("completed", "failed"):
            del self._calls[call.tool_call_id]
        return known

    async def permits(self, request: schema.RequestPermissionRequest) -> bool:
        call = dict(self._learn(request.tool_call))
        is_allowed = False
        if any(option.kind == "allow_once" for option in request.options):
            approval = asyncio.create_task(is_approved(self._job, self._approver, call))
            self._approvals.add(approval)
            try:
                await asyncio.wait([approval])
            finally:
                approval.cancel()
            is_allowed = not approval.cancelled() and approval.result()
        if not is_allowed:
            self.denied, self._message_is_over = action_of(call), True
        return is_allowed
