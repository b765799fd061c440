"""Wording and counts that all reports share."""

import hashlib
import re
import shlex
from collections import Counter

from tconform.models.families import FAMILIES
from tconform.results.blocking import is_harmful
from tconform.results.check_id import NO_FAMILY, parse_id
from tconform.results.harm import is_a_removal, is_silent
from tconform.results.schema import Cause, Explanation, Results, SubjectResult
from tconform.results.wording import said, shown_by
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
    whole = [device for device in scope.devices if not (device == SIMULATED and scope.sample)]
    devices = " and ".join(DEVICE_NAMES.get(device, device) for device in whole)
    settings = f"on {devices} in {listed(scope.dtypes)}"
    parts = [f"{counted(scope.checks, 'check')} at profile {results.profile}"]
    parts += [f"{scope.at_quick} of unedited architectures at quick"] * bool(scope.at_quick)
    parts += [f"only those that -k {scope.selection!r} selects"] * bool(scope.selection)
    parts += [f"shard {results.shards[0][0]} of {results.shards[1]}"] if results.shards else []
    parts += [f"with {' '.join(results.arguments)}"] * bool(results.arguments)
    if not any(runs_in("compiler", results.profile, device) for device in scope.devices):
        parts.append("nothing under torch.compile")
    if scope.parts_left_out and not scope.selection:
        parts.append(f"none of {listed(scope.parts_left_out)}")
    families = listed(scope.families, 9) if scope.families else "no model"
    lines = [headline, *filter(None, [scope.model])]
    if scope.checks or not scope.model:
        lines.append(f"Covers {families} {settings}: {'; '.join(parts)}.")
    if scope.carried_over:
        cases = counted(scope.carried_over, "case")
        lines.append(f"Kept the baseline's result for {cases} in which no changed function ran.")
    if scope.sample and SIMULATED in scope.devices:
        dtype = ", in one dtype" * bool(scope.dtypes[1:])
        lines.append(f"Also ran {counted(scope.sample, 'case')} on a simulated device{dtype}.")
    if scope.uses:
        lines.append(f"Blocks only for greedy decoding and for {', '.join(scope.uses)}.")
    if swapped := sorted({s for side in results.subjects for s in side.environment.substitutions}):
        lines.append(f"Ran with {listed(swapped)}.")
    if why := next(filter(None, (s.why_no_device for s in results.subjects)), None):
        lines.append(f"Placement was not checked, since {why}.")
    if scope.unbuilt:
        reasons = [f"{name} ({why:.70})" for name, why in scope.unbuilt.items()]
        lines.append(f"Not checked, since no tiny model can be built: {listed(reasons, 2)}.")
    if files := scope.unchecked:
        lines.append(
            f"Not checked, since no changed code ran in {counted(len(files), 'changed file')}: "
            f"{listed(files, 4)}."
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
    return said(cause.explanation.failure) if cause.explanation else shown_by(cause.example)


def circumstances(cause: Cause) -> str:
    """Say whether it is silent, whom it hits, and what triggers it."""
    manner = "silent" if is_silent(cause) else "raises" if is_harmful(cause.example) else ""
    trigger = f"{'shrinks to' if cause.is_shrunk else 'seen with'} {', '.join(cause.needs)}"
    is_told = cause.blocking and not is_a_removal(cause)
    return "; ".join(
        filter(None, [manner * is_told, families(cause), trigger * (is_told and bool(cause.needs))])
    )


def blame(results: Results, cause: Cause) -> list[str]:
    """Name the culprit if an experiment confirmed one, or else say how to go on."""
    if not cause.blocking or cause.shown or is_a_removal(cause) or not results.scope:
        return []
    if not cause.explanation:
        repro = ("repro", cause.after, "--good", cause.before)
        return [f"To explain it: {command(results, cause, *repro)}"]
    if culprit := cause.explanation.culprit:
        return [f"Culprit: {culprit.function.name} in {culprit.function.file}; {culprit.evidence}."]
    ends = ("--good", cause.before, "--bad", cause.after, "--repo", "CLONE")
    return [
        f"No culprit was confirmed. To find the commit: {command(results, cause, 'bisect', *ends)}"
    ]


def command(results: Results, cause: Cause, *words: str) -> str:
    check = cause.example.check
    family = [f"--family={parse_id(check).family}"] * (parse_id(check).family != NO_FAMILY)
    usual = {"seed": 0, "device": "cpu", "dtype": "float32"}
    chosen = {"seed": results.seed, "device": cause.device, "dtype": cause.dtype}
    others = [f"--{name}={value}" for name, value in chosen.items() if value != usual[name]]
    others += ["--profile=deep"] * (results.profile == "deep")
    if words[0] == "repro":
        others += ["--issue", cause.title, "-o", "reproducer.py"]
    # Only the checkpoint's config counts for a tiny model.
    own = [a.replace("--model=", "--config=") for a in results.arguments if "--prompts=" not in a]
    return shlex.join(["tconform", *words, *family, "-k", check, *others, *own])


def families(cause: Cause) -> str:
    names = sorted({parse_id(check).family for check in cause.checks} - {NO_FAMILY})
    names.sort(key=lambda name: name not in FAMILIES)
    return listed(names, 4) if names else ""


def status_counts(subject: SubjectResult) -> Counter[str]:
    return Counter(check.status for check in subject.checks)


def issue_counts(subject: SubjectResult) -> Counter[str]:
    return Counter(title for check in subject.checks for title in check.issues)


def reproducer_name(explanation: Explanation) -> str:
    slug = re.sub(r"\W+", "_", explanation.check.partition("/")[2]).strip("_")
    return f"reproducers/{slug}_{content_mark(explanation.reproducer.encode())}.py"


def content_mark(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
