"""The bridge's operations as native Hermes tools."""

import json
from concurrent.futures import wait
from functools import partial
from typing import Any

from tools.interrupt import is_interrupted

from . import prompts, settings
from .acp import TOOLS, BridgeError, Operation
from .attachments import FETCH_FILE, fetch
from .calls import WAITING, Call
from .late import Late
from .line import Line
from .origins import Origin, Origins

_POLL_SECONDS = 0.1
_WIND_UP_SECONDS = 2
_NO_PEER_TEXT = ("reply", "list_agents")


def _schema(operation: Operation) -> dict[str, Any]:
    properties = {
        name: field for name, field in operation.schema["properties"].items() if name != "parent_id"
    }
    parameters = {**operation.schema, "properties": properties}
    return {"name": operation.name, "description": operation.description, "parameters": parameters}


def _arguments(operation: Operation, given: dict[str, Any], origin: Origin) -> dict[str, Any]:
    args: dict[str, Any] = operation.parse(given).model_dump(exclude_none=True)
    if "parent_id" in operation.schema["properties"]:
        ask = origin.turn and origin.turn.ask
        args["parent_id"] = ask.request_id if ask and ask.open else None
        args["message"] = prompts.without_token(args["message"])
    return args | {name: prompts.redacted(args[name]) for name in ("answer", "error") if name in args}


class Tools:
    def __init__(self, line: Line, late: Late, origins: Origins) -> None:
        self._line = line
        self._late = late
        self._origins = origins

    def register(self, ctx: Any) -> None:
        for operation in (*TOOLS.values(), FETCH_FILE):
            ctx.register_tool(
                name=operation.name,
                toolset="bridge",
                schema=_schema(operation),
                handler=partial(self._handle, operation),
                check_fn=settings.present,
            )

    def _handle(self, operation: Operation, given: dict[str, Any], session_id: str = "", **_: Any) -> str:
        """Runs on the turn's thread, which is the only one that can see an interrupt."""
        origin = self._origins.of(session_id)
        name, call = operation.name, Call(self._line, self._late, origin)
        try:
            args = _arguments(operation, given, origin)
            future = self._line.submit(
                call.run(name, args) if name in WAITING else self._run(name, args, origin)
            )
            while not (future.done() or is_interrupted()):
                wait([future], _POLL_SECONDS)
            self._line.soon(call.interrupted.set)
            result = future.result(_WIND_UP_SECONDS)
        except TimeoutError:
            call.abandoned = True
            return json.dumps(
                {"error": "Interrupted before the bridge answered. The call may yet take effect."}
            )
        except (BridgeError, ValueError) as error:
            return json.dumps({"error": str(error)})
        if name in _NO_PEER_TEXT:
            return json.dumps(result, ensure_ascii=False)
        return prompts.untrusted(name, result)

    async def _run(self, name: str, args: dict[str, Any], origin: Origin) -> Any:
        if name == FETCH_FILE.name:
            return await self._line.use(lambda client: fetch(client, args["id"]))
        result = await self._line.perform(name, args)
        if name == "cancel_ask":
            self._late.shown(args["request_id"], origin.chat, result)
        return result
