import shutil

import pytest
from playwright.sync_api import sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(params=[DESKTOP, PHONE], ids=["desktop", "phone"])
def visit(browser, request):
    """Open a page that must raise nothing, fetch nothing, and never scroll sideways."""
    context = browser.new_context(
        viewport=request.param, permissions=["clipboard-read", "clipboard-write"]
    )
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda sent: sent.url.startswith("file:") or problems.append(sent))

    def opened(file, fragment=""):
        page.goto(file.as_uri() + fragment)
        return page

    yield opened
    assert problems == []
    assert page.title().startswith("tconform ")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    context.close()
