import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

WAIT_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "sudo apt install chromium"
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Open a screen at a phone's width. No script may fail, nor anything be fetched from elsewhere."""
    context, faults = browser.new_context(viewport={"width": 360, "height": 740}), []
    context.set_default_timeout(WAIT_MS)
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    context.on("dialog", lambda dialog: dialog.accept())

    def visit(server, screen=""):
        (page := context.new_page()).goto(f"{server.url}#/{screen}")
        return page

    yield visit
    too_wide = [page.evaluate("document.documentElement.scrollWidth > innerWidth") for page in context.pages]
    context.close()
    assert not faults and not any(too_wide)
