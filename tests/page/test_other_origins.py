"""A page of somebody else's, in Chromium."""

from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from ..harness.bridge import ADMIN_TOKEN, token
from ..harness.docs import blocks
from .steps import in_a_browser

pytestmark = in_a_browser

READ = "url => fetch(url, {credentials: 'include'}).then(response => response.status, error => error.name)"


@pytest.fixture
def origins(tmp_path):
    (site := tmp_path / "site").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ExitStack() as stack:
        servers = [stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler)) for _ in range(2)]
        for server in servers:
            Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(server.shutdown)
        yield [f"http://127.0.0.1:{server.server_port}" for server in servers]


async def test_page_on_a_listed_origin_asks_and_no_page_uses_the_cookie(start_bridge, page, origins):
    listed, other = origins
    bridge, asks = start_bridge(allowed_origins=[listed]), []
    example = blocks("docs/guides/chat.md", "js")[0].replace("https://bridge.example.com", bridge.url)
    script = f"async token => {{ try {{ {example} return answer; }} catch (error) {{ return error.name; }} }}"

    async def answer(ask):
        asks.append(ask)
        return "No."

    async with bridge.connect("bob") as bot:
        bot.on_ask(answer)
        await page.request.post(
            f"{bridge.url}/ui/api/session", data=ADMIN_TOKEN, headers={"X-Hermes-Bridge": "1"}
        )
        await page.goto(f"{bridge.url}/health")
        assert await page.evaluate(READ, f"{bridge.url}/ui/api/live") == 200

        await page.goto(other)
        assert await page.evaluate(script, token("alice")) == "TypeError"
        await page.goto(listed)
        assert await page.evaluate(script, token("alice")) == "No."
        for path in ("/ui/api/live", "/v1/models"):
            assert await page.evaluate(READ, bridge.url + path) == "TypeError"
    assert len(asks) == 1
