import asyncio
import time
from datetime import date, timedelta

import pytest
from playwright.async_api import expect

from bridge.edge.page.signin import link_for

from ..harness.bridge import ADMIN_TOKEN
from ..harness.store import ask_record, end_record, store_of

pytestmark = pytest.mark.slow

HOSTILE = (
    '<img src=x onerror="window.hit=1"><script>window.hit=1</script><a href="javascript:hit=1">&amp;</a>'
)


async def enter(page, bridge):
    await page.goto(link_for(ADMIN_TOKEN, bridge.url, int(time.time())))
    await expect(page.locator("#connection")).to_have_text("Live")


def asked(page):
    return page.locator(".exchange > .text")


@pytest.fixture
async def store(shared_bridge):
    async with store_of(shared_bridge) as store:
        await store.bus.js.purge(store.bus.history.stream)
        yield store


async def test_sign_in_by_keyboard_keeps_the_linked_view_and_hides_the_cookie(page, shared_bridge, store):
    ask = ask_record("Behind the door")
    await store.answered([ask])
    await page.goto(f"{shared_bridge.url}/ui#conversation={ask.conversation_id}")
    await expect(page.get_by_label("Admin token")).to_be_focused()
    await page.keyboard.type("wrong\n")
    await expect(page.get_by_text("That is not the admin token.")).to_be_visible()
    assert "Behind the door" not in await page.content()
    await page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.locator(".bubble .text")).to_have_text(["Behind the door", "re: Behind the door"])
    assert await page.evaluate("document.cookie") == ""
    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Admin token")).to_be_visible()
    await page.goto(link_for(ADMIN_TOKEN, shared_bridge.url, 0))
    await expect(page.get_by_text("That link has expired")).to_be_visible()


async def test_live_update_keeps_search_filter_focus_and_unfolded_rows(page, shared_bridge, store):
    await enter(page, shared_bridge)
    assert "pass" not in page.url
    await expect(page.get_by_text("No exchanges yet")).to_be_visible()
    long = "vpn " + "word " * 400 + "the end"
    async with shared_bridge.connect("alice") as alice, shared_bridge.connect("bob", capacity=0) as bob:
        first = await alice.ask("bob", long, queue=True, wait_seconds=0)
        await store.answered([ask_record("printer"), ask_record("vpn elsewhere", "carol", "dave")])
        await expect(asked(page)).to_have_count(3)
        await expect(page.locator(".agent[data-online=true] bdi")).to_have_text(["alice"])
        await page.keyboard.press("/")
        await page.keyboard.type("VPN")
        await page.get_by_label("Agent", exact=True).select_option("bob")
        await expect(asked(page)).to_have_text([long[:180] + "…"])
        await page.get_by_role("button", name="Show more").click()
        await expect(asked(page)).to_have_text([long])

        await bob.reply(first.request_id, "answer " * 300 + "done")
        await store.answered([ask_record("printer again"), ask_record("vpn again")])
        await expect(asked(page)).to_have_text(["vpn again", long])
        await expect(page.locator(".reply").last).to_contain_text("answer done")
    await expect(page.get_by_role("button", name="Show less")).to_be_focused()
    await expect(page.get_by_role("searchbox")).to_have_value("VPN")
    await expect(page.get_by_label("Agent", exact=True)).to_have_value("bob")


async def test_paging_and_filters_reach_all_of_history(page, shared_bridge, store):
    lost = ask_record("needle", "carol", "bob")
    await store.write([lost, end_record(lost, status="timeout", reason="bob was silent.")])
    await store.answered([ask_record(f"hay {number}") for number in range(1500)])
    await enter(page, shared_bridge)
    await expect(asked(page)).to_have_count(50)
    await page.get_by_role("button", name="Show older").click()
    await expect(asked(page)).to_have_text([f"hay {number}" for number in range(1499, 1399, -1)])
    await store.answered([ask_record("filler " * 60 + "a pin, far in")], lambda _: "yes")
    await page.get_by_role("searchbox").fill("a PIN")
    await expect(asked(page).locator("mark")).to_have_text(["a pin"])
    await page.get_by_role("searchbox").clear()
    await page.get_by_label("Status").select_option("timeout")
    await expect(page.locator(".exchange .text")).to_have_text(["needle", "bob was silent."])
    await page.get_by_label("Day").fill(str(date.today() - timedelta(days=2)))
    await page.get_by_role("link", name="Clear the filters").click()
    await page.get_by_label("Agent", exact=True).select_option("bob")
    await page.get_by_label("Other agent").select_option("carol")
    await page.reload()
    await expect(asked(page)).to_have_text(["needle"])


async def test_thread_shows_turns_in_order_and_who_asked_whom(page, shared_bridge, store):
    async def delegate(ask):
        return (await bob.ask("carol", "Check the router")).answer if ask.message == "Why?" else "It is down"

    async def check(_):
        return "Unplugged"

    connect = shared_bridge.connect
    async with connect("alice") as alice, connect("bob") as bob, connect("carol") as carol:
        bob.on_ask(delegate)
        carol.on_ask(check)
        first = await alice.ask("bob", "Is the VPN up?")
        await enter(page, shared_bridge)
        await page.get_by_role("link", name="Conversation").click()
        assert page.url.endswith(f"#conversation={first.conversation_id}")
        await alice.ask("bob", "Why?", conversation_id=first.conversation_id)
    turns = page.locator(".bubble .text")
    await expect(turns).to_have_text(["Is the VPN up?", "It is down", "Why?", "Unplugged"])
    await expect(page.locator(".chain .parties")).to_have_text(["alice → bob", "bob → carol"])
    await page.locator(".chain li li a").click()
    await expect(turns).to_have_text(["Check the router", "Unplugged"])
    await page.get_by_role("link", name="All exchanges").click()
    await expect(asked(page)).to_have_count(3)


async def test_open_ask_shows_its_note_and_time_left_and_can_be_cancelled(page, shared_bridge, store):
    stopped = asyncio.Event()

    async def work(ask):
        ask.progress("copying photos")
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    await enter(page, shared_bridge)
    await page.get_by_label("Status").select_option("pending")
    async with shared_bridge.connect("alice") as alice, shared_bridge.connect("bob") as bob:
        bob.on_ask(work)
        asking = asyncio.create_task(alice.ask("bob", "Back up"))
        for place in (".exchange", "#open"):
            await expect(page.locator(f"{place} .note")).to_have_text("copying photos")
            await expect(page.locator(f"{place} .left")).to_contain_text("Times out in")
        await page.get_by_role("button", name="Cancel").click()
        assert (await asyncio.wait_for(asking, 30)).status == "cancelled"
        await asyncio.wait_for(stopped.wait(), 30)
    await expect(page.get_by_text("No exchange matches")).to_be_visible()
    await expect(page.get_by_text("Nobody is waiting")).to_be_visible()


async def test_html_and_script_stay_text_everywhere_and_fit_a_phone(page, shared_bridge, store):
    async def work(ask):
        await bob.ask("dave", HOSTILE + "W" * 400, queue=True, wait_seconds=0)
        ask.progress(HOSTILE)
        await release.wait()
        return HOSTILE

    async def check_inert():
        assert await page.locator("#board img, #board script, #board a[href^=javascript]").count() == 0
        assert await page.evaluate("window.hit") is None
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360

    release = asyncio.Event()
    await page.set_viewport_size({"width": 360, "height": 740})
    await enter(page, shared_bridge)
    async with shared_bridge.connect("alice") as alice, shared_bridge.connect("bob") as bob:
        bob.on_ask(work)
        await alice.ask("<img src=x>", "Refuse me")
        await expect(page.locator("#refusals")).to_contain_text("No agent named '<img src=x>'")
        await alice.ask("bob", HOSTILE, wait_seconds=0)
        await expect(page.locator(".exchange .note")).to_have_text(HOSTILE)
        await page.get_by_role("searchbox").fill("<script>")
        await expect(asked(page).last.locator("mark")).to_have_text("<script>")
        await check_inert()
        await page.get_by_role("link", name="Conversation").last.click()
        release.set()
        await expect(page.locator(".bubble .text")).to_have_text([HOSTILE, HOSTILE])
        await expect(page.locator(".gist").first).to_have_text(HOSTILE)
        await check_inert()
        (child,) = (await bob.history(status="pending")).exchanges
        await bob.cancel_ask(child.request_id)


async def test_public_page_under_a_path_is_read_only_and_outlasts_a_restart(page, start_bridge):
    async def proxy(route):
        try:
            await route.fulfill(response=await route.fetch(url=route.request.url.replace("/tools/", "/", 1)))
        except Exception:
            await route.fulfill(status=502, body="<h1>Bad Gateway</h1>")

    bridge, requests = start_bridge(ui={"public": True}), []
    page.on("request", lambda request: requests.append(request.url))
    await page.route("**/tools/**", proxy)
    async with bridge.connect("alice") as alice:
        await alice.ask("bob", "Before", queue=True, wait_seconds=0)
        await page.goto(f"{bridge.url}/tools/ui")
        await expect(page.locator(".exchange")).to_contain_text("bob is offline")
        await expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        await asyncio.to_thread(bridge.stop)
        await expect(page.locator("#outage")).to_contain_text("Cannot reach the bridge")
        await asyncio.to_thread(bridge.start)
        await alice.ask("bob", "After", queue=True, wait_seconds=0)
    await expect(asked(page)).to_have_text(["After", "Before"])
    await expect(page.locator("#outage")).to_be_hidden()
    await page.unroute_all(behavior="ignoreErrors")
    assert [url for url in requests if not url.startswith(f"{bridge.url}/tools/ui")] == []


async def test_exchange_that_is_erased_while_shown_loses_its_text_and_says_so(page, shared_bridge, store):
    ask = ask_record("The password is " + "swordfish " * 100)
    await store.answered([ask])
    await enter(page, shared_bridge)
    await page.get_by_role("button", name="Show more").click()
    await expect(page.get_by_role("button", name="Show less")).to_be_visible()
    async with shared_bridge.admin() as admin:
        await admin.erase(ask.request_id)
    await expect(asked(page)).to_have_text(["Erased"])
    await expect(page.locator(".exchange .badge")).to_have_attribute("data-status", "ok")
    assert "swordfish" not in await page.content()
    await page.get_by_role("link", name="Conversation").click()
    await expect(page.locator(".bubble .text")).to_have_text(["Erased", "Erased"])
