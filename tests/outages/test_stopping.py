"""Stopping a bridge whose calls cannot end, because NATS is away."""

import asyncio

import httpx
import pytest

from ..harness.bridge import BridgeProcess, token
from ..harness.nats import NatsServer

ASK = {"to": "bob", "message": "?", "queue": True}


def tool_call(**more):
    params = {"name": "ask_agent", "arguments": ASK, **more}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@pytest.mark.lengthy
async def test_calls_that_outlast_a_stop_are_cut_with_no_traceback_and_no_internal_error(tmp_path):
    headers = {"Authorization": f"Bearer {token('alice')}", "Accept": "application/json, text/event-stream"}
    requests = [("/api/ask_agent", ASK), ("/mcp", tool_call()), ("/mcp", tool_call(_meta={"for": "the SDK"}))]
    with NatsServer(tmp_path / "nats") as nats, BridgeProcess(tmp_path / "bridge", nats.url) as bridge:
        async with httpx.AsyncClient(
            base_url=bridge.url, headers=headers, timeout=30, trust_env=False
        ) as web:
            await asyncio.to_thread(nats.stop)
            calls = [asyncio.create_task(web.post(path, json=body)) for path, body in requests]
            await asyncio.wait(calls, timeout=0.5)
            assert (await web.get("/health")).is_success
            await asyncio.to_thread(bridge.stop)
            api, *mcp = await asyncio.gather(*calls, return_exceptions=True)
    assert (api.status_code, api.json()["error"]) == (503, "unavailable")
    assert all(isinstance(one, httpx.TransportError) or one.status_code == 503 for one in mcp), mcp
    assert "Traceback" not in bridge.log, bridge.log
