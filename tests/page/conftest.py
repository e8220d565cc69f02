import pytest
from playwright.async_api import async_playwright, expect

from ..harness.tools import chromium

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """A Chromium tab. The test fails if its script throws, or trips the content security policy."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium(), args=["--no-proxy-server"])
        page, faults = await browser.new_page(), []
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
        await browser.close()
    assert faults == []
