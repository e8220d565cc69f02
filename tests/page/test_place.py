"""The reader keeps their place, in Chromium and in Firefox."""

import pytest_asyncio

from ..harness.bridge import eventually
from ..harness.store import ask_record, end_record
from .firefox import firefox_tab
from .steps import admin_link, in_a_browser

pytestmark = in_a_browser

WIDTH, HEIGHT = 1200, 800
MESSAGES = "#exchanges .message"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def firefox(tmp_path_factory):
    async with firefox_tab(tmp_path_factory.mktemp("firefox") / "profile", WIDTH, HEIGHT) as tab:
        yield tab


class Reader:
    """Uses only what the drivers of both browsers have."""

    def __init__(self, tab):
        self.tab = tab

    async def on(self, selector, code):
        """Run `code` on the first `node` that matches. Return None if there is none."""
        function = (
            f"(selector) => {{ const node = document.querySelector(selector); return node && ({code}) }}"
        )
        return await self.tab.evaluate(function, selector)

    async def sees(self, selector, text):
        await eventually(
            lambda: self.on(selector, f"node.checkVisibility() && node.textContent == {text!r}"), 60
        )

    async def top_of(self, selector):
        return await self.on(selector, "node.getBoundingClientRect().top")

    async def finds(self, selector, top):
        async def is_there():
            now = await self.top_of(selector)
            return now is not None and abs(now - top) <= 1

        await eventually(is_there, 60)

    async def scroll_to(self, selector):
        await eventually(lambda: self.on(selector, "node.checkVisibility()"), 60)
        await self.on(selector, "node.scrollIntoView({ block: 'center' })")
        return await self.top_of(selector)

    async def middle_of(self, selector):
        box = await self.on(selector, "node.getBoundingClientRect().toJSON()")
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    async def click(self, selector):
        await self.tab.mouse.click(*await self.middle_of(selector))


def at(ask):
    return f'#exchanges [data-id="{ask.request_id}"]'


@pytest_asyncio.fixture(params=["chromium", "firefox"], loop_scope="module")
async def reader(request, new_page, firefox):
    size = {"width": WIDTH, "height": HEIGHT}
    tab = firefox if request.param == "firefox" else await new_page(viewport=size)
    yield Reader(tab)
    await tab.mouse.move(0, 0)
    await tab.goto("about:blank")


async def test_back_and_reload_return_to_row_387(reader, bridge, store):
    asks = [ask_record(f"ask {number}") for number in range(450)]
    await store.answered(asks)
    await reader.tab.goto(admin_link(bridge.url))
    for shown in range(50, 400, 50):
        await reader.sees(f"{at(asks[-shown])} .message", asks[-shown].message)
        await reader.scroll_to(".foot button")
        await reader.click(".foot button")
    wanted = asks[-387]
    top = await reader.scroll_to(at(wanted))
    await reader.click(f"{at(wanted)} .meta a")
    await reader.sees(".turn .message", wanted.message)
    await store.answered([ask_record("meanwhile") for _ in range(30)])
    await reader.tab.go_back()
    await reader.finds(f"{at(wanted)}.exchange", top)
    await reader.sees(".news button", "30 new")
    await reader.tab.reload()
    await reader.finds(at(wanted), top)
    await reader.sees(".news button", "30 new")


async def test_back_after_a_search_gives_the_view_before(reader, bridge, store):
    await store.answered([ask_record("vpn"), ask_record("printer")])
    await reader.tab.goto(admin_link(bridge.url))
    await reader.sees(MESSAGES, "printer")
    for typed, first in (("i", "printer"), ("vpn", "vpn")):
        typing = f"(node.value = {typed!r}, node.dispatchEvent(new Event('input', {{ bubbles: true }})))"
        await reader.on("[name=search]", typing)
        await reader.sees(f"{MESSAGES}:has(mark)", first)
    await reader.tab.go_back()
    await reader.sees(f"{MESSAGES}:not(:has(mark))", "printer")
    assert await reader.on("[name=search]", "node.value") == ""


async def test_selection_stays_while_rows_above_it_grow_and_more_come_than_are_held(reader, bridge, store):
    read, above = ask_record("Read me"), [ask_record(f"open {number}") for number in range(12)]
    await store.answered([*(ask_record("older") for _ in range(20)), read])
    await store.write(above)
    await reader.tab.goto(admin_link(bridge.url))
    top = await reader.scroll_to(at(read))
    await reader.on(f"{at(read)} .message", "getSelection().selectAllChildren(node)")
    await store.write([end_record(ask, "an\nanswer\nof\nfive\nlines") for ask in above])
    await store.answered([ask_record("flood") for _ in range(1100)])
    await reader.sees(".news button", "1,000+ new")
    await reader.sees(f"{at(above[0])} .badge", "ok")
    assert abs(await reader.top_of(at(read)) - top) <= 1
    assert await reader.on("body", "getSelection().toString().trim()") == "Read me"
    assert 0 <= await reader.top_of("#agents") < HEIGHT
    await reader.click(".news button")
    await reader.sees(MESSAGES, "flood")


async def test_row_under_the_pointer_stays_there_at_the_top_of_the_list(reader, bridge, store):
    aimed = ask_record("Aim at me")
    await store.answered([aimed])
    await reader.tab.goto(admin_link(bridge.url))
    await reader.sees(MESSAGES, "Aim at me")
    await store.answered([ask_record("Nobody is pointing")])
    await reader.sees(MESSAGES, "Nobody is pointing")
    await reader.tab.mouse.move(*await reader.middle_of(at(aimed)))
    top = await reader.top_of(at(aimed))
    await store.answered([ask_record("Held back")])
    await reader.sees(".news button", "1 new")
    assert await reader.top_of(at(aimed)) == top
    await reader.click(".news button")
    await reader.sees(MESSAGES, "Held back")
