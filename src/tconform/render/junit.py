"""JUnit XML: a suite for each subject, a test for each check."""

from xml.etree import ElementTree

from tconform.render import common
from tconform.results.outcomes import FAILURES
from tconform.results.schema import SIGNATURE, CheckResult, Results
from tconform.results.wording import said

COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(results: Results) -> bytes:
    root = ElementTree.Element("testsuites", name=SIGNATURE)
    for subject in results.subjects:
        suite = ElementTree.SubElement(root, "testsuite", name=common.printable(subject.label))
        here = (subject.name, subject.device, subject.dtype)
        blocked = {
            check: common.symptom(cause)
            for cause in results.causes
            if cause.blocking and (cause.after, cause.device, cause.dtype) == here
            for check in cause.checks
        }
        if subject.problem:
            _add(suite, "import", ("error", subject.problem))
        for check in subject.checks:
            _add(suite, check.id, _verdict(check, blocked.get(check.id), results.command))
    _add_verdict(root, results)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _add_verdict(root: ElementTree.Element, results: Results) -> None:
    """State the verdict in every suite, and fail for what no check's own test stands for."""
    if results.problem or results.uncompilable:
        suite = ElementTree.SubElement(root, "testsuite", name="tconform")
        for message in results.uncompilable:
            _add(suite, "changed files compile", ("failure", message))
        if results.problem:
            _add(suite, "the run proves something", ("error", results.problem))
    unchecked = results.scope.unchecked if results.scope else []
    for suite in root:
        suite.set("tests", str(len(suite)))
        for attribute, tag in COUNTED.items():
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
        suite.insert(0, properties := ElementTree.Element("properties"))
        for name, value in {"verdict": results.verdict, "unchecked": " ".join(unchecked)}.items():
            ElementTree.SubElement(properties, "property", name=name, value=common.printable(value))


def _verdict(check: CheckResult, blocked: str | None, command: str) -> tuple[str, str] | None:
    """`blocked` is the symptom of the cause that the check blocks for, if it does."""
    if check.status == "pass":
        return None if blocked is None else ("failure", blocked)
    outcomes = (outcome for case in check.cases.values() for outcome in case.outcomes)
    message = said(next(o for o in outcomes if o.status == check.status))
    if check.status == "error":
        return "error", message
    # A gate's tests fail only where the gate blocks.
    fails = blocked is not None or (check.status in FAILURES and command != "gate")
    return "failure" if fails else "skipped", "; ".join([message, *check.issues])


def _add(suite: ElementTree.Element, name: str, verdict: tuple[str, str] | None) -> None:
    case = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=name)
    if verdict:
        ElementTree.SubElement(case, verdict[0], message=common.printable(verdict[1]))
