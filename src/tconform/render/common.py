"""Wording and counts that all reports share."""

import hashlib
import re
from collections import Counter

from tconform.results.check_id import parse_id
from tconform.results.outcomes import Outcome
from tconform.results.schema import Cause, Explanation, Results, SubjectResult
from tconform.support.profiles import SIMULATED, runs_in

STATUSES = ("pass", "wrong", "crash", "inert", "unsupported", "error")
DEVICE_NAMES = {"cpu": "the CPU", "cuda": "the GPU", SIMULATED: "a simulated device"}
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Replace what a terminal would obey or XML would reject."""
    return _UNPRINTABLE.sub("\ufffd", text)


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"


def verdict(headline: str, results: Results) -> str:
    """Follow the headline with what it covers, unless the run proves nothing."""
    if results.problem:
        return f"Proves nothing: {results.problem}"
    if not (scope := results.scope):
        return headline
    devices = " and ".join(DEVICE_NAMES.get(device, device) for device in scope.devices)
    settings = f"on {devices} in {listed(scope.dtypes)}"
    parts = [f"{counted(scope.checks, 'check')} at profile {results.profile}"]
    parts += [f"only those that -k {scope.selection!r} selects"] * bool(scope.selection)
    parts += [f"shard {results.shards[0][0]} of {results.shards[1]}"] if results.shards else []
    parts += [f"with {' '.join(results.arguments)}"] * bool(results.arguments)
    if not any(runs_in("compiler", results.profile, device) for device in scope.devices):
        parts.append("nothing under torch.compile")
    if scope.parts_left_out and not scope.selection:
        parts.append(f"none of {listed(scope.parts_left_out)}")
    families = listed(scope.families, 12) if scope.families else "no model"
    lines = [headline, *filter(None, [scope.model])]
    if scope.checks or not scope.model:
        lines.append(f"Covers {families} {settings}: {'; '.join(parts)}.")
    if scope.uses:
        lines.append(f"Blocks only for greedy decoding and for {', '.join(scope.uses)}.")
    if swapped := sorted({s for side in results.subjects for s in side.environment.substitutions}):
        lines.append(f"Ran with {listed(swapped)}.")
    if why := next(filter(None, (s.why_no_device for s in results.subjects)), None):
        lines.append(f"Placement was not checked, since {why}.")
    if scope.unbuilt:
        reasons = [f"{name} ({why:.70})" for name, why in scope.unbuilt.items()]
        lines.append(f"Not checked, since no tiny model can be built: {listed(reasons)}.")
    if files := scope.unchecked:
        lines.append(
            f"Not checked, since no changed code ran in {counted(len(files), 'changed file')}: "
            f"{listed(files)}."
        )
    return "\n".join(lines)


def listed(names: list[str], most: int = 8) -> str:
    rest = f" and {len(names) - most} more" if names[most:] else ""
    return ", ".join(names[:most]) + rest or "nothing"


def heading(cause: Cause) -> str:
    """Say what kind of change it is: `regressed (pass -> crash)`."""
    example = cause.example
    note = ", accepted" if cause.accepted else ", not confirmed" if cause.unconfirmed else ""
    note += f", only with {cause.unused}" * bool(cause.unused)
    statuses = (
        "other values"
        if cause.kind == "differs"
        else f"{example.was.status} -> {example.now.status}"
    )
    return f"{cause.kind} ({statuses}{note})"


def evidence(cause: Cause) -> list[str]:
    """Say what the user's own checkpoint gave on each side, and how to get the old one back."""
    return [*cause.shown, *[f"To keep the old behaviour: {cause.remedy}"] * bool(cause.remedy)]


def symptom(cause: Cause) -> str:
    example = cause.example
    return said(example.was if cause.kind == "fixed" else example.now)


def said(outcome: Outcome) -> str:
    if outcome.status == "wrong" or (outcome.recorded and outcome.detail):
        return f"{outcome.comparison} {outcome.detail}"
    if outcome.status == "pass" and not outcome.is_refusal:
        return f"{outcome.comparison}: error {outcome.error:.1e} of {outcome.tolerance:.1e} allowed"
    return outcome.detail + (f" (in {outcome.raised_in})" if outcome.raised_in else "")


def families(cause: Cause) -> str:
    return listed(sorted({parse_id(check).family for check in cause.checks}), 9)


def status_counts(subject: SubjectResult) -> Counter[str]:
    return Counter(check.status for check in subject.checks)


def issue_counts(subject: SubjectResult) -> Counter[str]:
    return Counter(title for check in subject.checks for title in check.issues)


def reproducer_name(explanation: Explanation) -> str:
    slug = re.sub(r"\W+", "_", explanation.check.partition("/")[2]).strip("_")
    return f"reproducers/{slug}_{content_mark(explanation.reproducer.encode())}.py"


def content_mark(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
