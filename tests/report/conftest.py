import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.needs import need


# Playwright runs an event loop on this thread, which other tests must not find there.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page offline. It may raise no error, open no dialog and ask for no other file."""
    context, trouble = browser.new_context(offline=True), []

    def visit(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert trouble == []
