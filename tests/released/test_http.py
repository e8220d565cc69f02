"""The same requests go to a bridge of each version. Today's answers as the release does, or with more."""

import itertools
import json

import httpx
import pytest

from ..harness.bots import mcp_tools
from ..harness.bridge import ADMIN_TOKEN, token
from .versions import PROGRAMS, RELEASED

pytestmark = pytest.mark.lengthy

CALLERS = {"nobody": None, "an agent": token("alice"), "the admin": ADMIN_TOKEN}
LIST_TOOLS = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


def fields(value, path=""):
    """Yield the path of each field in a JSON value."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")


def traits(response):
    media_type = response.headers.get("content-type", "").partition(";")[0]
    yield f"status {response.status_code}"
    if response.is_success:
        yield f"type {media_type}"
    if media_type == "application/json" and response.content and response.url.path.rstrip("/") != "/mcp":
        yield from fields(response.json())
    if response.url.path == "/metrics":
        lines = response.text.splitlines()
        yield from (line for line in lines if line.startswith("# TYPE hermes_bridge"))


async def answers(bridge, routes):
    """Give the bridge something of each kind to show, then try each route as each kind of caller."""
    async with bridge.connect("alice", capacity=0) as alice, bridge.connect("bob", capacity=0) as bob:
        file = await alice.upload(b"text", "note.txt")
        ended, waiting = [
            (await alice.ask("bob", "Hello?", queue=True, wait_seconds=0, files=[file.id])).request_id
            for _ in range(2)
        ]
        assert (await bob.reply(ended, "Hello.")).ok
        assert (await alice.ask("nobody", "Hello?")).status == "unknown_agent"
    found = set()
    async with httpx.AsyncClient(base_url=bridge.url, trust_env=False, timeout=30) as http:
        for (method, route), (caller, secret) in itertools.product(routes, CALLERS.items()):
            path = route.format(id=file.id, request_id=waiting, name="icon.svg")
            headers = HEADERS | ({"Authorization": f"Bearer {secret}"} if secret else {})
            body = LIST_TOOLS if route.startswith(("/mcp", "/files")) and method == "POST" else None
            http.cookies.clear()
            response = await http.request(method, path, headers=headers, content=body)
            # What the release refused a caller with a token, a later one may allow.
            if not (secret and response.is_client_error):
                found |= {f"{method} {route} for {caller}: {trait}" for trait in traits(response)}
    return found


async def test_each_released_route_answers_with_its_status_fields_and_metrics(released_bridge, todays_bridge):
    routes = json.loads(await RELEASED.output(PROGRAMS / "routes.py"))
    released = await answers(released_bridge, routes)
    assert released >= {
        "GET /files/{id} for an agent: status 200",
        "GET /metrics for the admin: # TYPE hermes_bridge_open_asks gauge",
        "GET /ui/api/state for nobody: status 401",
        "GET /ui/api/state for the admin: .exchanges[].answer",
        "POST /mcp for an agent: status 200",
        "POST /ui/api/asks/{request_id}/cancel for the admin: .status",
    }
    assert sorted(released - await answers(todays_bridge, routes)) == []


async def test_mcp_offers_each_released_tool_with_its_arguments(released_bridge, todays_bridge):
    async def offered(bridge):
        async with mcp_tools(bridge, "alice") as tools:
            listed = (await tools.client.list_tools()).tools
        return {(tool.name, name) for tool in listed for name in ["", *tool.input_schema["properties"]]}

    released = await offered(released_bridge)
    assert ("ask_agent", "queue") in released
    assert released - await offered(todays_bridge) == set()
