"""The reader keeps their place, in Chromium and in Firefox."""

import asyncio

import pytest
import pytest_asyncio

from ..harness.bridge import eventually
from ..harness.store import ask_record, end_record
from .firefox import firefox_tab
from .steps import admin_link, in_a_browser

pytestmark = in_a_browser

WIDTH, HEIGHT = 1200, 800
MESSAGES = "#exchanges .message"
RANGE_OF = """(words) => {
    const walker = document.createTreeWalker(document.getElementById("screen"), NodeFilter.SHOW_TEXT);
    const isIt = (text) => text.data.includes(words) && text.parentNode.checkVisibility();
    while (walker.nextNode() && !isIt(walker.currentNode));
    const [range, at] = [new Range(), walker.currentNode.data.indexOf(words)];
    range.setStart(walker.currentNode, at);
    range.setEnd(walker.currentNode, at + words.length);
    return range;
}"""


@pytest_asyncio.fixture(scope="module", loop_scope="session")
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

    async def top_of_text(self, words):
        return await self.tab.evaluate(f"(words) => ({RANGE_OF})(words).getBoundingClientRect().top", words)

    async def select(self, words):
        select = f"(words) => (getSelection().empty(), getSelection().addRange(({RANGE_OF})(words)))"
        await self.tab.evaluate(select, words)

    async def point_at(self, selector):
        async def is_there():
            await self.tab.mouse.move(*await self.middle_of(selector))
            return await self.on(selector, "node.matches(':hover')")

        await eventually(is_there, 60)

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


@pytest_asyncio.fixture(params=["chromium", "firefox"], loop_scope="session")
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
    await store.answered([ask_record("older") for _ in range(20)])
    read, above = ask_record("Read me"), [ask_record(f"open {number}") for number in range(12)]
    await store.answered([read])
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


def numbered_lines(start, stop):
    return "".join(f"- line {number:03}\n" for number in range(start, stop))


async def test_show_more_and_less_and_the_way_back_leave_the_text_where_it_is(reader, bridge, store):
    await store.answered([ask_record("older") for _ in range(10)])
    long = ask_record("Count")
    await store.answered([long], lambda _: numbered_lines(0, 80))
    await store.answered([ask_record("newer") for _ in range(10)])
    await reader.tab.goto(admin_link(bridge.url))
    toggle = f"{at(long)} > footer button"
    await reader.scroll_to(at(long))
    top = await reader.top_of_text("line 002")
    await reader.click(toggle)
    await reader.sees(toggle, "Show less")
    assert await reader.top_of_text("line 002") == pytest.approx(top, abs=1)

    top = await reader.scroll_to(toggle)
    await reader.click(toggle)
    await reader.sees(toggle, "Show more")
    assert await reader.top_of(toggle) == pytest.approx(top, abs=1)

    top = await reader.top_of(at(long))
    await reader.click(f"{at(long)} .meta a")
    await reader.sees(".turn .message", "Count")
    await reader.click(".back")
    await reader.finds(f"{at(long)}.exchange", top)


async def test_answer_that_is_being_written_holds_still_under_pointer_and_selection(reader, bridge, store):
    taken, finish = asyncio.Future(), asyncio.Event()

    async def work(ask):
        taken.set_result(ask)
        await finish.wait()
        return numbered_lines(0, 30)

    await store.answered([ask_record("older") for _ in range(10)])
    async with bridge.connect("alice") as alice, bridge.connect("bob") as bob:
        bob.on_ask(work)
        ask = await alice.ask("bob", "Count", wait_seconds=0)
        working = await asyncio.wait_for(taken, 30)
        working.write(numbered_lines(0, 10))
        await reader.tab.goto(admin_link(bridge.url))
        written, paused = f"{at(ask)} .partial", "Paused while you read. More has been written."
        await reader.sees(written, numbered_lines(0, 10))

        await reader.point_at(written)
        tops = [await reader.top_of_text(text) for text in ("Count", "line 009")]
        working.write(numbered_lines(10, 20))
        await reader.sees(f"{at(ask)} .detail", paused)
        assert [await reader.top_of_text(text) for text in ("Count", "line 009")] == tops
        await reader.tab.mouse.move(0, 0)
        await reader.sees(written, numbered_lines(0, 20))

        await reader.select("line 019")
        top = await reader.top_of_text("line 019")
        working.write(numbered_lines(20, 30))
        await reader.sees(f"{at(ask)} .detail", paused)
        finish.set()
        await reader.sees(f"{at(ask)} .held", "Show the finished answer")
    assert await reader.top_of_text("line 019") == top
    assert await reader.on("body", "getSelection().toString()") == "line 019"
    await reader.click(f"{at(ask)} .held")
    await reader.sees(f"{at(ask)} .answer li", "line 000")


async def test_text_under_the_pointer_stays_while_a_row_above_it_grows_in_view(reader, bridge, store):
    """At the top of the page, and then scrolled. A browser's own anchoring does neither."""
    await store.answered([ask_record("older") for _ in range(10)])
    read, above = ask_record("Read me"), [ask_record("open"), ask_record("open")]
    await store.answered([read])
    await store.write(above)
    await reader.tab.goto(admin_link(bridge.url))
    await reader.sees(f"{at(read)} .message", "Read me")
    await reader.point_at(f"{at(read)} .message")
    top = await reader.top_of_text("Read me")
    for ask in above:
        await store.write([end_record(ask, numbered_lines(0, 5))])
        await reader.sees(f"{at(ask)} .badge", "ok")
        assert await reader.top_of_text("Read me") == pytest.approx(top, abs=1)
