"""A bridge as its operator and its agents reach it over HTTP."""

import asyncio
import signal

import httpx2
import pytest

from bridge import Stopped, connect
from bridge.protocol.invitations import Invitation

from ..harness.bridge import ADMIN_TOKEN, PLAIN_HTTP, eventually


async def echo(ask):
    return ask.message


async def is_evicted(client):
    with pytest.raises(Stopped) as raised:
        await asyncio.wait_for(client.wait_closed(), 20)
    return raised.value.code == "UNAUTHORIZED"


class Door:
    def __init__(self, bridge):
        self.bridge = bridge
        self.http = httpx2.AsyncClient(base_url=bridge.url, timeout=60, **PLAIN_HTTP)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.http.aclose()

    async def post(self, token, operation, /, **args):
        headers = {"Authorization": f"Bearer {token}"}
        return await self.http.post(f"/api/{operation}", json=args, headers=headers)

    async def call(self, token, operation, /, **args):
        response = await self.post(token, operation, **args)
        assert response.status_code == 200, response.text
        return response.json()

    async def admin(self, operation, /, **args):
        return await self.call(ADMIN_TOKEN, operation, **args)

    async def add(self, name, **terms):
        return (await self.admin("add_agent", name=name, **terms))["token"]

    async def invite(self, name, **options):
        (invited,) = (await self.admin("invite_agents", names=[name], **options))["invitations"]
        return Invitation.parse(invited["invitation"])

    async def redeem(self, invitation, token=None):
        response = await self.http.post("/invite", json={"code": invitation.code, "token": token})
        return response.status_code, response.json()

    async def accepts(self, token):
        return {200: True, 401: False}[(await self.post(token, "list_agents")).status_code]

    async def listed(self, token=ADMIN_TOKEN):
        return {agent["name"]: agent for agent in await self.call(token, "list_agents")}

    async def queue(self, token, to, **options):
        asked = await self.call(token, "ask_agent", to=to, message="?", queue=True, wait_seconds=0, **options)
        assert asked["status"] == "pending", asked
        return asked["request_id"]

    async def outcome(self, request_id, seconds=20):
        return await self.admin("wait_for_answer", request_id=request_id, wait_seconds=seconds)

    def connect(self, token, **options):
        return connect(self.bridge.ws_url, token=token, **options)

    async def reload(self, expected="Reloaded the configuration", **changes):
        before = self.bridge.log.count(expected)
        self.bridge.write_config(**changes)
        self.bridge.signal(signal.SIGHUP)
        await eventually(lambda: self.bridge.log.count(expected) > before)
