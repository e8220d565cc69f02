"""What an operator or a caller sees of an outage."""

import asyncio
import json

import httpx2

from ..harness.bridge import PLAIN_HTTP, environment
from ..harness.forks import run_forked


async def why_not_ready(bridge):
    """Return the reason that /ready gives, or None if the bridge is ready."""
    async with httpx2.AsyncClient(timeout=30, **PLAIN_HTTP) as http:
        response = await http.get(f"{bridge.url}/ready")
    return None if response.status_code == 200 else response.json()["reason"]


async def is_ready(bridge):
    return await why_not_ready(bridge) is None


async def doctors_failures(bridge):
    """Return the detail of each check that fails, by the check's name."""
    places = ["--config", bridge.config_path, "--data-dir", bridge.data_dir, "--url", bridge.url]
    ran = await asyncio.to_thread(run_forked, ["doctor", "--json", *places], environment())
    checks = json.loads(ran.stdout)["checks"]
    return {check["check"]: check["detail"] for check in checks if check["status"] == "fail"}


def ask_once(client, message, to="dave", queue=True):
    """Ask without waiting, and without the client's own retries."""
    return client.call(
        "$bridge", "ask_agent", {"to": to, "message": message, "queue": queue, "wait_seconds": 0}
    )


async def takes_asks(client):
    return (await ask_once(client, "room?"))["status"] == "pending"


async def echo(ask):
    return ask.message
