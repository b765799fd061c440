"""index.html of each kind of real run."""

import pytest
from playwright.sync_api import expect

from tconform.support.paths import FIXTURES

FEW = ("-k", "forward/ and llama-eager", "--profile", "quick")
RUNS = {
    "matrix": ("matrix", "4.42.4", "4.43.0", "4.57.6", "-k", "kept_tokens and eager or its_window"),
    "passing gate": ("gate", "4.43.4", "--baseline", "4.42.4", *FEW),
    "bisect": (
        "bisect",
        "--good",
        "4.42.4",
        "--bad",
        "4.43.0",
        "-k",
        "kept_tokens and qwen2-eager",
    ),
    "plug-in": ("matrix", "4.52.4", "4.53.0", *FEW, "--no-explain"),
    "real model": ("gate", "5.27.1", "--baseline", "4.57.6", "--prompts", "prompts.txt", *FEW),
    "failed install": ("gate", "transformers-9.0.0-py3-none-any.whl"),
}
RUNS["plug-in"] += ("--plugin", FIXTURES / "plugins/registered_attention.py")
RUNS["real model"] += ("--model", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="module")
def report(tconform_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    (folder / "prompts.txt").write_text("The capital of France is\n")
    (folder / "transformers-9.0.0-py3-none-any.whl").write_text("not a wheel")

    def of(name):
        if not (folder / name).exists():
            tconform_in(folder, *RUNS[name], "--out", name)
        return folder / name / "index.html"

    return of


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("passing gate", "Passed: 4.43.4 breaks nothing"),
        ("bisect", "First bad release: 4.43.0"),
        ("plug-in", "silently wrong: it gives wrong logits"),
        ("real model", "now has dtype=torch.bfloat16"),
        ("failed install", "Proves nothing: could not install"),
    ],
)
def test_the_first_screen_has_the_answer(visit, report, name, text):
    expect(visit(report(name)).get_by_text(text).first).to_be_in_viewport()


def test_regressions_removals_and_fixes_look_different(visit, report):
    page = visit(report("matrix"), "#suite=cache&suite=mask")
    expect(page.locator("#overview table")).to_be_in_viewport()
    cells = [page.locator(f"#grid td.{look}").first for look in ("regression", "removal", "fix")]
    assert len({cell.inner_text() for cell in cells}) == 3
    assert len({cell.evaluate("cell => getComputedStyle(cell).color") for cell in cells}) == 3
    cells[1].click()
    expect(page.locator("dialog h2.removal")).to_contain_text("SinkCache")
    page.reload()
    expect(page.locator("dialog h2.removal")).to_be_visible()


def test_filters_apply_to_the_findings_and_show_that_familys_example(visit, report):
    page = visit(report("matrix"))
    page.get_by_label("Kind of change").select_option("removed")
    page.get_by_label("Family", exact=True).select_option("qwen2")
    expect(page.locator("#findings > details")).to_have_count(1)
    expect(page.locator("#overview tbody tr")).to_have_count(1)
    page.locator("#findings summary").click()
    page.reload()
    expect(page.locator("#findings p > code").first).to_contain_text("[qwen2-")
    page.get_by_label("Search").fill("nothing like it")
    expect(page.get_by_text("No finding matches.")).to_be_visible()


def test_a_filter_keeps_your_place(visit, report):
    page = visit(report("matrix"))
    page.locator("#checks-title").evaluate("title => title.scrollIntoView()")
    page.get_by_label("Family", exact=True).select_option("qwen2")
    expect(page.locator("#checks-title")).to_be_in_viewport()


def test_a_reproducer_can_be_copied_and_downloaded(visit, report):
    page = visit(report("matrix"), "#finding=1")
    with page.expect_download() as started:
        page.get_by_text("Download").click()
    script = started.value.path().read_text()
    assert (
        script
        == (report("matrix").parent / "reproducers" / started.value.suggested_filename).read_text()
    )
    page.get_by_text("Copy", exact=True).click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == script
