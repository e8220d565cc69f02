"""Plain HTTP calls, as curl would make them."""

import httpx2

from ..harness.bridge import ADMIN_TOKEN, PLAIN_HTTP, token


def http_as(bridge, name):
    """A client for `async with`. `name` is an agent or `$admin`."""
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN if name == '$admin' else token(name)}"}
    return httpx2.AsyncClient(base_url=bridge.url, headers=headers, timeout=40, **PLAIN_HTTP)


async def api(http, operation, **args):
    response = await http.post(f"/api/{operation}", json=args)
    assert response.status_code == 200, response.text
    return response.json()
