"""One way to call the bridge through any of its doors, with no retries."""

import asyncio
from contextlib import asynccontextmanager, closing
from typing import NamedTuple

from bridge import BridgeError, connect
from bridge.protocol.ids import random_id
from bridge.protocol.json_codec import decode, encode
from tests.harness.bridge import token

from ..poster import Poster, last_json, rpc
from ..rigs import McpCaller

DOORS = ("ACP", "MCP", "NATS", "A2A", "API", "OpenAI")
GREEDY, AWAY, NEWCOMER = "greedy", "away", "newcomer"
CHAT_PATH = "/v1/chat/completions"
_A2A_STATES = {
    "TASK_STATE_COMPLETED": "ok",
    "TASK_STATE_SUBMITTED": "pending",
    "TASK_STATE_WORKING": "pending",
}


class Place(NamedTuple):
    """Where a bridge listens, on loopback."""

    port: int
    tcp_port: int
    nats_port: int
    observer_url: str


def login_for(place, door, name):
    if door == "NATS":
        return {"url": f"nats://127.0.0.1:{place.nats_port}", "token": token(name), "name": name}
    return {"url": f"ws://127.0.0.1:{place.port}/bridge/connect", "token": token(name)}


def client_for(place, door, name, **options):
    return connect(**login_for(place, door, name), **options)


def poster_for(place, name, path, idle=None):
    version = ["A2A-Version: 1.0"] if path.startswith("/a2a/") else []
    return Poster(place.port, path, [f"Authorization: Bearer {token(name)}", *version], idle)


class HttpDoor:
    """`perform` says an operation in the door's own words, and returns the result in the bridge's."""

    def __init__(self, place, name):
        self._place, self._name, self._posters = place, name, {}
        self._idle = []  # one pool for every path, as in any HTTP client

    async def _post(self, path, body, headers=""):
        if path not in self._posters:
            self._posters[path] = poster_for(self._place, self._name, path, self._idle)
        return await self._posters[path].post(encode(body), headers)

    async def perform(self, operation, **arguments):
        return await getattr(self, operation)(**arguments)

    def close(self):
        for poster in self._posters.values():
            poster.close()


class McpDoor(McpCaller):
    async def perform(self, operation, **arguments):
        try:
            return await self.tool(operation, **arguments)
        except LookupError:  # an HTTP error, which has no JSON-RPC result
            return {"status": "http_error"}


class ApiDoor(HttpDoor):
    async def perform(self, operation, **arguments):
        result = decode(await self._post(f"/api/{operation}", arguments))
        return {"status": result["error"].lower()} | result if "error" in result else result


class A2aDoor(HttpDoor):
    """Over JSON-RPC. It always queues, and waits either to the end or not at all."""

    def __init__(self, place, name):
        super().__init__(place, name)
        self._targets = {}  # by the task's id, of those that were not waited for

    async def ask_agent(self, to, message, wait_seconds=None, file=None, **more):
        parts = [{"text": message}, *([{"raw": file, "filename": "a.txt"}] if file else [])]
        sent = {"messageId": more.get("idempotency_key") or random_id(), "role": "ROLE_USER", "parts": parts}
        params = {
            "message": sent | {"contextId": more.get("conversation_id") or ""},
            "configuration": {"returnImmediately": wait_seconds == 0},
        }
        outcome = await self._call(to, "SendMessage", params)
        if wait_seconds == 0:
            self._targets[outcome["request_id"]] = to
        return outcome

    async def wait_for_answer(self, request_id):
        to, params = self._targets[request_id], {"id": request_id}
        outcome = await self._call(to, "SubscribeToTask", params)
        has_ended = outcome["status"] == "unsupported_operation"
        return await self._call(to, "GetTask", params) if has_ended else outcome

    async def list_asks(self):
        return await self._call(AWAY, "ListTasks", {})

    async def _call(self, to, method, params):
        match last_json(await self._post(f"/a2a/{to}/", rpc(method, params))):
            case {"error": str(code)}:  # the door did not read the request
                return {"status": code.lower()}
            case {"error": {"data": [info, *_]}}:
                return {"status": info["metadata"].get("status", info["reason"].lower())}
            case {"result": {"tasks": [_, *_]}}:
                return {"status": "ok"}
            case {"result": {"task": task} | {"statusUpdate": task} | task}:
                state, artifacts = task["status"]["state"], task.get("artifacts")
                return {
                    "status": _A2A_STATES.get(state, state),
                    "request_id": task.get("id"),
                    "conversation_id": task["contextId"],
                    "answer": artifacts and artifacts[0]["parts"][0]["text"],
                }
            case other:
                raise ValueError(f"A2A answered {other}")


class OpenAiDoor(HttpDoor):
    """It never queues, and always waits. An answer is collected by repeating the request with its key."""

    def __init__(self, place, name):
        super().__init__(place, name)
        self._begun = {}  # by key: the request, and the task of its first try
        self._last_chat = None, []

    async def ask_agent(self, to, message, wait_seconds=None, file=None, retry=0, **more):
        content = [{"type": "text", "text": message}]
        if file:
            content.append({"type": "file", "file": {"filename": "a.txt", "file_data": file}})
        chat_id = more.get("conversation_id") or random_id()
        earlier = self._last_chat[1] if self._last_chat[0] == chat_id else []
        request = {"model": to, "messages": [*earlier, {"role": "user", "content": content}]}
        if wait_seconds == 0:
            key = random_id()
            self._begun[key] = request, asyncio.create_task(self._complete(request, "Idempotency-Key", key))
            return {"status": "pending", "request_id": key}
        if key := more.get("idempotency_key"):
            return await self._complete(request, "Idempotency-Key", key)
        if retry:
            return await self._complete(request, "X-Stainless-Retry-Count", retry)
        outcome = await self._complete(request, "Hermes-Bridge-Chat", chat_id)
        answer = {"role": "assistant", "content": outcome.get("answer")}
        self._last_chat = chat_id, [*request["messages"], answer]
        return outcome | {"conversation_id": chat_id}

    async def wait_for_answer(self, request_id):
        return await self._complete(self._begun[request_id][0], "Idempotency-Key", request_id)

    async def _complete(self, request, header, value):
        match decode(await self._post(CHAT_PATH, request, f"{header}: {value}\r\n")):
            case {"error": {"code": code} | code}:
                return {"status": code.lower()}
            case completion:
                return {"status": "ok", "answer": completion["choices"][0]["message"]["content"]}


_OVER_HTTP = {"MCP": McpDoor, "A2A": A2aDoor, "API": ApiDoor, "OpenAI": OpenAiDoor}


@asynccontextmanager
async def caller(place, door, name):
    """Yield a function that runs an operation. An error comes back as a result with that `status`."""
    if door in _OVER_HTTP:

        async def call(operation, **arguments):
            try:
                return await over_http.perform(operation, **arguments)
            except OSError:
                return {"status": "disconnected"}

        with closing(_OVER_HTTP[door](place, name)) as over_http:
            yield call
        return
    async with client_for(place, door, name, capacity=0) as client:

        async def call(operation, **arguments):
            try:
                return await client.call("$bridge", operation, arguments, timeout=60)
            except BridgeError as error:
                return {"status": error.code.lower()}

        yield call


async def call_as_newcomer(place, operation, **arguments):
    """Run an operation over a new connection, as `curl` does."""
    async with caller(place, "API", NEWCOMER) as call:
        return await call(operation, **arguments)
