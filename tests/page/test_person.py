"""A person as an agent: asking, and answering from the inbox."""

import asyncio
import re

from playwright.async_api import expect

from bridge import Answer

from ..harness.bridge import agent
from ..runners.running import coder, script
from .steps import (
    HOSTILE,
    PHONE,
    button,
    enter,
    fits_its_width,
    forever,
    in_a_browser,
    outcome_of,
    polls,
    queued,
    row,
)

pytestmark = in_a_browser

PHOTO = {"name": "фото 1.png", "mimeType": "image/png", "buffer": bytes(range(256)) * 40}


async def attach(page, file):
    async with page.expect_file_chooser() as choosing:
        await button(page, "Attach").click()
    await (await choosing.value).set_files(file)


async def lose_the_response(route):
    await route.fetch()
    await route.abort()


async def messages(client):
    return [one.message for one in (await client.history()).exchanges]


async def test_on_a_phone_a_person_asks_with_a_file_watches_the_answer_and_goes_on(new_page, start_bridge):
    agents = [agent("maria"), agent("bob", description="Reads photos"), agent("carol")]
    bridge = start_bridge(agents=agents, acl=[{"from": "maria", "to": "bob", "actions": ["ask"]}])
    page, finish, taken = await new_page(**PHONE), asyncio.Event(), []

    async def work(ask):
        taken.append(ask)
        ask.write("It is " + HOSTILE)
        await finish.wait()
        return f"Answer {len(taken)}"

    async with bridge.connect("bob") as bob:
        bob.on_ask(work)
        await enter(page, bridge, name="maria")
        await page.get_by_role("link", name="Ask an agent").tap()
        await expect(page.locator("#target option")).to_have_text(["bob"])
        await expect(page.locator(".about")).to_have_text("Reads photos")
        await page.get_by_label("Your message").fill("What is this?")
        await attach(page, PHOTO)
        await expect(button(page, f"Remove {PHOTO['name']}")).to_be_visible()
        assert await fits_its_width(page)
        await button(page, "Send").tap()
        await expect(page.locator(".turn .partial")).to_have_text("It is " + HOSTILE)
        assert await fits_its_width(page)
        finish.set()
        await expect(page.locator(".answer")).to_have_text("Answer 1")
        await page.get_by_label("Your message").fill("And then?")
        await button(page, "Send").tap()
        await expect(page.locator(".answer")).to_have_text(["Answer 1", "Answer 2"])
        await expect(page.get_by_label("Your message")).to_have_value("")
        first, second = taken
        assert (first.sender, second.conversation_id) == ("maria", first.conversation_id)
        assert (first.files[0].name, await bob.download(first.files[0])) == (PHOTO["name"], PHOTO["buffer"])


async def test_double_click_sends_once(page, bridge):
    await enter(page, bridge, "screen=ask&to=bob", name="alice")
    for message, count in (("First", 1), ("Second", 2)):
        await page.get_by_label("Your message").fill(message)
        await button(page, "Send").dblclick()
        await expect(page.locator(".turn")).to_have_count(count)
    async with bridge.connect("alice") as alice:
        assert await messages(alice) == ["First", "Second"]


async def test_draft_survives_a_reload_an_outage_and_a_lost_response_and_arrives_once(page, bridge):
    box = page.get_by_label("Your message")
    await enter(page, bridge, "screen=ask", name="alice")
    await page.get_by_label("To", exact=True).select_option("carol")
    await box.fill("Two\nlines")
    await attach(page, PHOTO)
    await expect(button(page, f"Remove {PHOTO['name']}")).to_be_visible()
    await asyncio.to_thread(bridge.stop)
    await button(page, "Send").click()
    await expect(page.get_by_text("Your draft is kept.")).to_be_visible()
    await asyncio.to_thread(bridge.start)
    await page.reload()
    await page.route("**/ask_agent", lose_the_response, times=1)
    await button(page, "Send").click()
    await expect(page.get_by_text("Your draft is kept.")).to_be_visible()
    await page.reload()
    await expect(box).to_have_value("Two\nlines")
    await button(page, "Send").click()
    await expect(page.locator(".turn .files")).to_contain_text(PHOTO["name"])
    async with bridge.connect("carol", capacity=0) as carol:
        assert await messages(carol) == ["Two\nlines"]


async def test_file_that_is_too_large_is_refused_by_name_and_the_text_is_kept(page, start_bridge):
    await enter(page, start_bridge(limits={"max_file_bytes": 1000}), "screen=ask", name="alice")
    await page.get_by_label("Your message").fill("Look")
    await attach(page, PHOTO)
    await expect(page.locator(".composer .problem")).to_have_text(
        re.compile("фото 1.png is not attached.*1,?000")
    )
    await expect(page.get_by_label("Your message")).to_have_value("Look")


async def test_inbox_counts_notifies_and_takes_a_reply_or_a_refusal(new_page, start_bridge):
    bridge = start_bridge(agents=[agent("maria", mailbox=True), agent("bob")])
    page = await new_page(permissions=["notifications"])
    await page.add_init_script(
        """window.notified = [];
        Notification = class extends Notification {
            constructor(...args) { super(...args); notified.push(this.title); }
        };"""
    )
    await enter(page, bridge, name="maria")
    async with bridge.connect("bob") as bob:
        first = await bob.ask("maria", "May I deploy? " + "Details. " * 2000 + "The end", wait_seconds=0)
        await expect(page).to_have_title("(1) hermes-bridge")
        second = await bob.ask("maria", "May I rest?", wait_seconds=0)
        await expect(page).to_have_title("(2) hermes-bridge")
        assert await page.evaluate("notified") == ["bob asks you"] * 2
        await page.get_by_role("link", name="Inbox").click()
        await expect(row(page, first).locator(".message")).to_contain_text("The end")
        await row(page, first).get_by_label("Your reply").fill("Yes, go")
        await page.reload()
        await button(row(page, first), "Reply").dblclick()
        assert (await outcome_of(bob, first)).answer == "Yes, go"
        await button(row(page, second), "Decline").click()
        await button(page.locator("dialog"), "Decline").click()
        declined = await outcome_of(bob, second)
        assert (declined.status, declined.reason) == ("failed", "Declined.")
    await expect(page).to_have_title("Inbox · hermes-bridge")


async def test_question_back_reaches_the_inbox_and_is_answered_in_its_conversation(page, bridge):
    async def work(ask):
        return Answer(f"Booked for {(await bob.ask(ask.sender, 'Which day?')).answer}")

    async with bridge.connect("bob") as bob:
        bob.on_ask(work)
        await enter(page, bridge, "screen=ask&to=bob", name="alice")
        await page.get_by_label("Your message").fill("Book a room")
        await page.keyboard.press("Control+Enter")
        await expect(page.locator("#inbox-count")).to_have_text("1")
        await page.get_by_label("Your reply").fill("Friday")
        await button(page, "Reply").click()
        texts = ["Book a room", "Which day?", "Friday", "Booked for Friday"]
        await expect(page.locator(".bubble .text")).to_have_text(texts)


async def test_reply_that_is_being_written_outlasts_new_asks_and_the_end_of_its_own(page, bridge):
    async with bridge.connect("alice") as alice:
        ask = await queued(alice, "Well?")
        await enter(page, bridge, "screen=inbox", name="bob")
        box = row(page, ask).get_by_label("Your reply")
        await box.fill("A long reply")
        await expect(row(page, await queued(alice, "And?"))).to_be_visible()
        await expect(box).to_be_focused()
        await alice.cancel_ask(ask.request_id)
    await expect(row(page, ask)).to_contain_text("This ask ended before your reply was sent.")
    await polls(page)
    await expect(box).to_have_value("A long reply")


async def test_coding_agents_permission_request_is_allowed_or_denied(new_page, start_bridge, tmp_path):
    bridge = start_bridge(agents=[agent("maria", mailbox=True), agent("coder"), agent("alice")])
    page, command = await new_page(**PHONE), "rm -rf ./build # ```" + "x" * 300
    await enter(page, bridge, "screen=inbox", name="maria")
    with coder(bridge, "coder", tmp_path, "--approver", "maria") as run:
        await run.online()
        async with bridge.connect("alice") as alice:
            for verdict, choice in (("Allow", "allow_once"), ("Deny", "reject_once")):
                steps = script(["tool", command], "permission", "say_choice")
                ask = await alice.ask("coder", steps, wait_seconds=0)
                request = page.locator(".exchange", has=button(page, verdict))
                await expect(request.locator(".verbatim")).to_contain_text(command)
                assert await fits_its_width(page)
                await button(request, verdict).tap()
                assert (await outcome_of(alice, ask)).answer == choice
                await expect(button(page, verdict)).to_have_count(0)


async def test_draft_stays_addressed_to_an_agent_that_is_removed_meanwhile(page, bridge):
    async with bridge.admin() as admin:
        await admin.perform("add_agent", {"name": "lawyer"})
        await enter(page, bridge, "screen=ask&to=lawyer", name="alice")
        await page.get_by_label("Your message").fill("For your eyes only")
        await admin.perform("remove_agent", {"name": "lawyer"})
        for _ in ("as it was", "reloaded"):
            await expect(page.locator("#target option:checked")).to_have_text("lawyer (gone)")
            await button(page, "Send").click()
            await expect(page.locator(".composer .problem")).to_contain_text("No agent named 'lawyer'")
            await page.reload()
        assert await messages(admin) == []


async def test_draft_keeps_its_box_and_its_addressee_when_a_third_agent_joins_in(page, bridge):
    box = page.get_by_label("Your message")
    connect = bridge.connect
    async with connect("alice") as alice, connect("bob") as bob, connect("carol") as carol:
        talk = {"conversation_id": (await queued(alice, "Hello")).conversation_id}
        await enter(page, bridge, f"conversation={talk['conversation_id']}", name="alice")
        await box.fill("For bob")
        await queued(bob, "Join us", to="carol", **talk)
        await expect(row(page, await queued(carol, "May I?", to="alice", **talk))).to_be_visible()
        await expect(box).to_be_focused()
        await expect(page.get_by_text("This goes to bob.")).to_be_visible()
        await button(page, "Send").click()
        await expect(page.locator(".turn")).to_have_count(3)
        assert await messages(bob) == ["Hello", "Join us", "For bob"]


async def test_draft_that_is_changed_after_a_lost_response_is_not_sent_again_unawares(page, bridge):
    box = page.get_by_label("Your message")
    await enter(page, bridge, "screen=ask&to=bob", name="alice")
    async with bridge.connect("alice") as alice:
        await page.route("**/ask_agent", lose_the_response, times=1)
        await box.fill("Pay teh bill")
        await button(page, "Send").click()
        await expect(page.get_by_text("Your draft is kept.")).to_be_visible()
        await box.fill("Pay the bill")
        await button(page, "Send").click()
        await expect(page.get_by_text("An earlier version of this message has arrived.")).to_be_visible()
        assert await messages(alice) == ["Pay teh bill"]
        await button(page, "Send").click()
        await expect(page.locator(".turn .message")).to_have_text("Pay the bill")


async def test_upload_goes_on_while_another_screen_is_visited(page, bridge):
    box, uploads = page.get_by_label("Your message"), asyncio.Queue()
    await enter(page, bridge, "screen=ask&to=bob", name="alice")
    await page.route("**/ui/api/files?*", lambda route: uploads.put_nowait(route))
    await box.fill("See")
    await attach(page, PHOTO)
    upload = await asyncio.wait_for(uploads.get(), 30)
    await page.get_by_role("link", name="Inbox").click()
    await page.go_back()
    await box.fill("See the photo")
    await button(page, "Send").click()
    await expect(page.get_by_text("Wait for the files")).to_be_visible()
    await upload.continue_()
    await expect(button(page, f"Remove {PHOTO['name']}")).to_be_visible()
    await expect(page.get_by_text("Wait for the files")).to_be_hidden()
    await page.reload()
    await expect(box).to_have_value("See the photo")
    await expect(button(page, f"Remove {PHOTO['name']}")).to_be_visible()


async def test_refusal_whose_response_is_lost_is_not_called_unsent(page, bridge):
    async with bridge.connect("alice") as alice:
        ask = await queued(alice, "Well?")
    await enter(page, bridge, "screen=inbox", name="bob")
    await page.route("**/reply", lose_the_response, times=1)
    await page.get_by_label("Your reply").fill("Not today\n")
    await button(page, "Decline").click()
    await button(page.locator("dialog"), "Decline").click()
    await expect(row(page, ask).locator(".badge")).to_have_text("failed")
    await expect(page.locator(".replying")).to_be_hidden()


async def test_box_that_is_written_in_stays_while_an_answer_grows_under_the_pointer(page, bridge):
    box, taken = page.get_by_label("Your message"), asyncio.Future()

    async def work(ask):
        taken.set_result(ask)
        ask.write("First\n")
        await forever(ask)

    async with bridge.connect("alice") as alice, bridge.connect("bob") as bob:
        bob.on_ask(work)
        ask = await alice.ask("bob", "Go", wait_seconds=0)
        await enter(page, bridge, f"conversation={ask.conversation_id}", name="alice")
        await page.locator(".partial").hover()
        await box.fill("And also")
        before = await box.bounding_box()
        taken.result().write("line\n" * 60 + "Last")
        await expect(page.locator(".partial")).to_contain_text("Last")
        assert await box.bounding_box() == before
