"""index.html in a real browser: the Chromium on PATH."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from sample_results import sample

from tconform.render import html


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request))

    def visit(results, fragment=""):
        (tmp_path / "index.html").write_text(html.page(results), encoding="utf-8")
        page.goto((tmp_path / "index.html").as_uri() + fragment)
        return page

    yield visit
    assert problems == []
    assert page.title() == "tconform matrix"


def test_a_cell_opens_by_keyboard_and_shows_its_finding(open_report):
    page = open_report(sample(2))
    page.locator("#grid summary").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("td:focus")).to_have_accessible_name("crash, regressed")
    page.keyboard.press("Enter")
    for text in (
        "<img src=x",
        "tconform repro 1.1",
        "Expected and actual",
        "raise SystemExit",
        "+b",
    ):
        expect(page.locator("dialog")).to_contain_text(text)
    expect(page.locator("dialog svg rect")).to_have_count(2)
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()


def test_a_link_keeps_the_filter(open_report):
    page = open_report(sample(2))
    page.get_by_label("Family").select_option("llama")
    expect(page.locator("#grid tbody tr")).to_have_count(4)
    page.get_by_label("Changed only").check()
    page.reload()
    expect(page.locator("#grid tbody tr")).to_have_count(1)


def test_dark_and_light_differ(open_report):
    page, colours = open_report(sample(2)), set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_large_grid_is_drawn_only_when_unfolded(open_report):
    page = open_report(sample(140, checks=300))
    expect(page.locator("td")).to_have_count(0)
    page.locator("#grid summary").first.click()
    expect(page.locator("#grid td[tabindex]")).to_have_count(140 * 150)
