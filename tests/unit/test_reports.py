"""Text from a subject stays text in every report."""

from xml.etree import ElementTree

from markdown_it import MarkdownIt
from sample_results import HOSTILE, sample

from tconform.render import folder, junit, markdown, summary, terminal
from tconform.results.grouping import compare_all
from tconform.results.outcomes import ENDING, CaseResult, Outcome
from tconform.results.schema import CheckResult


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
    for line, style in summary.screen(sample(2), tmp_path):
        terminal.say(line, style)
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


def test_a_run_of_any_size_prints_one_screen_that_ends_with_its_verdict(tmp_path):
    for releases in (1, 2, 9, 400):
        results = sample(releases)
        lines = [line for line, _ in summary.screen(results, tmp_path)]
        assert len(lines) <= 50
        assert lines[-1] == results.verdict


def test_findings_are_ranked_by_harm_and_one_cause_is_one_line(tmp_path):
    passed, wrong = CaseResult([Outcome("x", "pass")]), Outcome("x", "wrong", 1.0)
    lacked = Outcome(ENDING, "unsupported", reason="lacked", named="split")

    def crash(family):
        place = f"models/{family}/modeling.py:{family}.forward"
        return CaseResult([], Outcome(ENDING, "crash", 0, 0, "KeyError: 3", place, "exception"))

    after = {
        "cache/operations_keep_it_right[llama-dynamic]": CaseResult([], lacked),
        "generate/decoding_equals_the_reference[llama-lookup]": CaseResult([wrong]),
        **{f"forward/logits_equal_the_reference[f{n}]": crash(f"f{n}") for n in range(27)},
        "mask/no_token_sees_the_future[llama-sdpa]": CaseResult([wrong]),
    }
    results = sample(2, checks=0)
    for subject, cases in zip(results.subjects, [dict.fromkeys(after, passed), after], strict=True):
        subject.checks = [
            CheckResult(id=name, family="", status=case.status, cases={0: case}, digests={})
            for name, case in cases.items()
        ]
    compare_all(results)
    assert [line for line, _ in summary.screen(results, tmp_path) if line[2:3].isdigit()] == [
        "  1  Sees later tokens [silent; llama]",
        "  2  Raises KeyError: N [raises; f0, f1, f10, f11 and 23 more]",
        "  3  Generates wrong tokens or scores [silent; llama; seen with assisted decoding]",
        "  4  DynamicCache.batch_split [llama]",
    ]
