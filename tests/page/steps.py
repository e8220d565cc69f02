"""What the browser tests do again and again."""

import asyncio
import time

import pytest
from playwright.async_api import expect

from bridge.edge.page.signin import link_for

from ..harness.bridge import ADMIN_TOKEN

# These tests share one browser, and so one event loop.
in_a_browser = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="session")]

PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}
PHOTO = {"name": "фото 1.png", "mimeType": "image/png", "buffer": bytes(range(256)) * 40}
HOSTILE = (
    '<img src=x onerror="window.hit=1"><script>window.hit=1</script><a href="javascript:hit=1">&amp;</a>'
)
LONGEST_LAID_OUT = """(answer) => Math.max(
    ...[...answer.querySelectorAll("*")].flatMap((node) => [...node.childNodes].map((one) => one.length ?? 0))
)"""


def admin_link(url):
    return link_for(ADMIN_TOKEN, url, int(time.time()))


async def enter(page, bridge, view="", name=None):
    """Open a view by a sign-in link, as the admin or as the agent `name`."""
    if name:
        async with bridge.admin() as admin:
            link = (await admin.perform("link_agent", {"name": name, "url": bridge.url}))["url"]
    await page.goto((link if name else admin_link(bridge.url)) + (view and f"&{view}"))
    await expect(page.locator("#connection")).to_have_text("Live")


def asked(page):
    return page.locator(".exchange .message .text")


def row(page, ask):
    return page.locator(f'#screen [data-id="{ask.request_id}"]')


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def dialog(page):
    return page.locator("dialog[open]")


async def queued(client, message, to="bob", **options):
    """Make an ask that stays open, since nobody takes it."""
    return await client.ask(to, message, queue=True, wait_seconds=0, **options)


async def outcome_of(client, ask):
    return await client.wait_for_answer(ask.request_id, wait_seconds=30)


async def forever(_):
    await asyncio.Event().wait()


async def polls(page, count=2):
    """Wait until the page has drawn the bridge as it is now."""
    for _ in range(count):
        async with page.expect_request("**/ui/api/live?*"):
            pass


async def fits_its_width(page):
    return await page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


async def pasted(page):
    await page.context.grant_permissions(["clipboard-read"])
    return await page.evaluate("navigator.clipboard.readText()")


async def attach(page, file):
    async with page.expect_file_chooser() as choosing:
        await button(page, "Attach").click()
    await (await choosing.value).set_files(file)


async def lose_the_response(route):
    await route.fetch()
    await route.abort()


async def messages(client):
    return [one.message for one in (await client.history()).exchanges]
