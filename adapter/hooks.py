"""Hermes' hooks: how the plugin follows a turn. Their payloads grow with each release."""

from typing import Any

from tools.approval import resolve_gateway_approval

from . import prompts, turns
from .late import Late
from .line import Line
from .origins import Origins
from .turns import Turn

_HOOKS = (
    "pre_gateway_dispatch",
    "pre_llm_call",
    "pre_api_request",
    "post_api_request",
    "api_request_error",
    "pre_tool_call",
    "pre_approval_request",
    "post_llm_call",
    "on_session_end",
    "subagent_start",
    "subagent_stop",
)


def _own(turn_id: str) -> Turn | None:
    """Hermes' background review inherits a turn's context and session. Only the id tells them apart."""
    turn = turns.current.get()
    return turn if turn and turn.id == turn_id else None


class Hooks:
    def __init__(self, line: Line, late: Late, origins: Origins) -> None:
        self._line = line
        self._late = late
        self._origins = origins

    def register(self, ctx: Any) -> None:
        for name in _HOOKS:
            ctx.register_hook(name, getattr(self, name))

    def pre_gateway_dispatch(self, event: Any, **_: Any) -> None:
        if self._late.host and (chat := self._late.host.stopped_chat(event)):
            self._line.soon(self._late.cancel, chat)

    def pre_llm_call(self, session_id: str, turn_id: str, **_: Any) -> dict[str, str] | None:
        if self._origins.is_child(session_id):
            return None
        origin = self._origins.of(session_id)
        if origin.turn:
            if origin.turn.id is not None:
                return None
            origin.turn.id = turn_id
        news = self._late.collect(origin.chat)
        return {"context": "\n\n".join(news)} if news else None

    def pre_api_request(self, turn_id: str, **_: Any) -> None:
        if turn := _own(turn_id):
            self._line.soon(turn.ask.progress, "thinking")

    def post_api_request(self, turn_id: str, assistant_message: Any, **_: Any) -> None:
        if turn := _own(turn_id):
            words = str(assistant_message.content or "").strip()
            turn.said, turn.silent = words or turn.said, not words
            turn.calling = bool(getattr(assistant_message, "tool_calls", None))
            turn.provider_error = None

    def api_request_error(self, turn_id: str, error: dict[str, Any], **_: Any) -> None:
        if turn := _own(turn_id):
            turn.provider_error = str(error.get("message") or error.get("type"))[:1000]

    def pre_tool_call(self, tool_name: str, session_id: str, **_: Any) -> dict[str, str] | None:
        turn = self._origins.of(session_id).turn
        if turn is None:
            return None
        if turn.withdrawn:
            return {"action": "block", "message": prompts.WITHDRAWN}
        if tool_name == "clarify":
            return {"action": "block", "message": prompts.no_clarify(turn.ask.sender)}
        self._line.soon(turn.ask.progress, f"running {tool_name}")
        return None

    def pre_approval_request(self, session_key: str, **_: Any) -> None:
        if self._origins.of("").turn:
            resolve_gateway_approval(session_key, "deny", resolve_all=True, reason=prompts.NO_APPROVER)

    def post_llm_call(
        self, turn_id: str, assistant_response: str, conversation_history: list[dict[str, Any]], **_: Any
    ) -> None:
        if turn := _own(turn_id):
            turn.text = assistant_response
            turn.recorded = str(conversation_history[-1].get("content") or "").strip()

    def on_session_end(self, turn_id: str = "", completed: bool = False, **_: Any) -> None:
        if turn := _own(turn_id):
            turn.completed = completed
            turn.left_thread = True

    def subagent_start(self, child_session_id: str, parent_session_id: str, **_: Any) -> None:
        self._origins.adopt(child_session_id, parent_session_id)

    def subagent_stop(self, child_session_id: str = "", **_: Any) -> None:
        self._origins.release(child_session_id)
