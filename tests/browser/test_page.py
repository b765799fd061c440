"""index.html of made-up results, in a real browser: the Chromium on PATH."""

import pytest
from playwright.sync_api import expect
from sample_results import sample

from tconform.render import html


@pytest.fixture
def open_report(visit, tmp_path):
    def opened(results, fragment=""):
        (tmp_path / "index.html").write_text(html.page(results), encoding="utf-8")
        return visit(tmp_path / "index.html", fragment)

    return opened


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
    page.get_by_label("Family", exact=True).select_option("llama")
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
    expect(page.locator("#grid td")).to_have_count(0)
    page.locator("#grid summary").first.click()
    expect(page.locator("#grid td[tabindex]")).to_have_count(140 * 150)


def test_an_unknown_value_in_the_address_is_reported(open_report):
    page = open_report(sample(2), "#family=lama&toString=1&kind=regressed")
    expect(page.get_by_role("alert")).to_contain_text("no family=lama and no toString=1")
    expect(page.get_by_label("Kind of change")).to_have_value("regressed")


def test_a_focused_cell_is_not_hidden_by_the_headers(open_report):
    page = open_report(sample(30, checks=200), "#suite=cache")
    page.locator("#grid tr:last-child td:last-child").last.focus()
    for key in ["ArrowUp"] * 60 + ["ArrowLeft"] * 25:
        page.keyboard.press(key)
    is_on_top = """cell => {
        const box = cell.getBoundingClientRect();
        return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === cell;
    }"""
    assert page.locator("td:focus").evaluate(is_on_top)
