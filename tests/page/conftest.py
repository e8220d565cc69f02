import os
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from ..harness.ports import free_port
from ..harness.store import store_of
from ..harness.tools import chromium

LAUNCHER = Path(__file__).with_name("chromium.sh")

expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    """Chromium, with all but loopback sent to a proxy that is not there."""
    fence, env = f"--proxy-server=127.0.0.1:{free_port()}", os.environ | {"CHROMIUM": str(chromium())}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=LAUNCHER, args=[fence], env=env)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="session")
async def new_page(browser):
    """Opens a tab with cookies of its own. A script that throws, or trips the policy, fails the test."""
    faults = []

    async def open_page(**options):
        context = await contexts.enter_async_context(await browser.new_context(**options))
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        return await context.new_page()

    async with AsyncExitStack() as contexts:
        yield open_page
    assert faults == []


@pytest_asyncio.fixture(loop_scope="session")
async def page(new_page):
    return await new_page()


@pytest.fixture
def bridge(start_bridge):
    return start_bridge()


@pytest_asyncio.fixture(loop_scope="session")
async def store(bridge):
    async with store_of(bridge) as store:
        yield store
