import pytest
from playwright.async_api import expect

pytestmark = pytest.mark.slow


async def test_agents_link_opens_the_page_on_its_own_exchanges_until_it_signs_out(page, shared_bridge):
    for asker in ("alice", "carol"):
        async with shared_bridge.connect(asker, capacity=0) as client:
            await client.ask("bob", f"From {asker}", queue=True, wait_seconds=0)
    await page.goto((await shared_bridge.cli("agents", "link", "alice")).stdout.decode().strip())
    await expect(page.locator(".exchange > .text")).to_have_text(["From alice"])
    assert "From carol" not in await page.content()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Admin token")).to_be_visible()
