"""JUnit XML: a suite for each subject, a test for each check."""

from xml.etree import ElementTree

from tconform.outcomes import FAILURES
from tconform.render import common
from tconform.results import SIGNATURE, CheckResult, Results, SubjectResult


def junit(results: Results) -> bytes:
    root = ElementTree.Element("testsuites", name=SIGNATURE)
    for subject in results.subjects:
        suite = ElementTree.SubElement(root, "testsuite", name=common.printable(subject.label))
        blocked = {
            change.check
            for change in results.changes
            if change.blocking
            and (change.after, change.device, change.dtype)
            == (subject.name, subject.device, subject.dtype)
        }
        if subject.problem:
            _add(suite, subject, "import", ("error", subject.problem))
        for check in subject.checks:
            _add(suite, subject, check.id, _verdict(check, check.id in blocked, results.command))
        suite.set("tests", str(len(suite)))
        for attribute, tag in [
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ]:
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _verdict(check: CheckResult, blocked: bool, command: str) -> tuple[str, str] | None:
    if check.status == "pass" and not blocked:
        return None
    outcomes = [outcome for case in check.cases.values() for outcome in case.outcomes]
    if check.status == "pass":  # it blocks for what it now lacks or refuses
        telling = (o for o in outcomes if o.status == "unsupported" or o.is_refusal)
    else:
        telling = (o for o in outcomes if o.status == check.status)
    message = common.said(next(telling))
    if check.status == "error":
        return "error", message
    # A gate's tests fail only where the gate blocks.
    fails = blocked or (check.status in FAILURES and command != "gate")
    return "failure" if fails else "skipped", "; ".join([message, *check.issues])


def _add(
    suite: ElementTree.Element, subject: SubjectResult, name: str, verdict: tuple[str, str] | None
) -> None:
    case = ElementTree.SubElement(
        suite, "testcase", classname=common.printable(subject.label), name=name
    )
    if verdict:
        ElementTree.SubElement(case, verdict[0], message=common.printable(verdict[1]))
