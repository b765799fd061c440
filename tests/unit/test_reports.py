"""Text from a subject stays text in every report."""

from xml.etree import ElementTree

from markdown_it import MarkdownIt
from sample_results import HOSTILE, sample

from tconform.render import folder, junit, markdown, terminal
from tconform.results.grouping import compare_all
from tconform.results.outcomes import ENDING, CaseResult, Outcome


def test_markdown_holds_no_markup_of_the_subjects():
    html = MarkdownIt("commonmark").enable("table").render(markdown.summary(sample(2)))
    assert "<img" not in html
    assert "<a " not in html
    assert "&lt;img" in html


def test_a_summary_fits_a_comment():
    assert len(markdown.summary(sample(400, checks=4))) < 65_536


def test_junit_parses():
    root = ElementTree.fromstring(junit.junit(sample(2)))
    assert HOSTILE[:20] in root.find("testsuite/testcase/failure").get("message")


def test_the_terminal_obeys_nothing(capsys, tmp_path):
    terminal.show(sample(2), tmp_path)
    printed = capsys.readouterr().out
    assert "\x1b" not in printed
    assert "[bold]" in printed


def test_an_edited_reproducer_is_kept_and_an_old_one_is_not(tmp_path):
    folder.write(sample(2), tmp_path)
    (written,) = tmp_path.glob("reproducers/*")
    edited = written.with_name("mine_00000000.py")
    edited.write_text(written.read_text() + "# my note")
    folder.write(sample(1), tmp_path)
    assert list(tmp_path.glob("reproducers/*")) == [edited]


def test_junit_names_a_refusal_that_blocks():
    results = sample(2, checks=2)
    worked, refuses = (subject.checks[1].cases for subject in results.subjects)
    worked[0] = CaseResult([Outcome("logits", "pass")])
    refuses[0] = CaseResult(
        [], Outcome(ENDING, "pass", detail="refused with ValueError", reason="refused")
    )
    compare_all(results)
    failures = ElementTree.fromstring(junit.junit(results)).findall("testsuite/testcase/failure")
    assert failures[1].get("message") == "refused with ValueError"
