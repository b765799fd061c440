"""What a run found: the content of results.json, from which every report is drawn."""

from pathlib import Path
from typing import Literal, cast

import msgspec
from msgspec import Struct

from tconform.results.migration import with_reasons
from tconform.results.outcomes import CaseResult, Outcome, Status
from tconform.support.errors import Unusable

FORMAT = 1
SIGNATURE = "Written by tconform"
Kind = Literal["regressed", "removed", "differs", "changed", "fixed", "added", "drifted"]


class Function(Struct, frozen=True, order=True):
    file: str  # within the package
    name: str  # qualified


class Contrast(Struct, frozen=True):
    """The numbers of one comparison: its worst row on both sides, and its error along an axis."""

    expected: list[str]
    actual: list[str]
    axis: str
    errors: list[tuple[int, float]]
    tolerance: float


class CheckResult(Struct, kw_only=True, omit_defaults=True):
    id: str
    family: str
    status: Status
    blame: Literal["plugin", "upstream"] | None = None
    cases: dict[int, CaseResult]
    digests: dict[int, str]
    # The failing (case, comparison) pairs that each known issue explains.
    issues: dict[str, list[tuple[int, str]]] = {}
    features: dict[int, list[str]] = {}  # of each case, under a plug-in

    @property
    def passes_anything(self) -> bool:
        outcomes = (outcome for case in self.cases.values() for outcome in case.comparisons)
        return any(outcome.status == "pass" and not outcome.is_aside for outcome in outcomes)

    def issue_of(self, number: int, comparison: str) -> str | None:
        return next((t for t, found in self.issues.items() if (number, comparison) in found), None)

    @property
    def unexplained(self) -> list[tuple[int, Outcome]]:
        explained = {pair for found in self.issues.values() for pair in found}
        failures = ((n, outcome) for n, case in self.cases.items() for outcome in case.failures)
        return [(n, outcome) for n, outcome in failures if (n, outcome.comparison) not in explained]


class Environment(Struct, kw_only=True):
    python: str
    torch: str
    hardware: str
    commit: str | None = None
    packages: dict[str, str] = {}
    substitutions: list[str] = []


class SubjectResult(Struct, kw_only=True):
    name: str
    version: str
    digest: str  # of the package, whatever it ran with
    device: str
    dtype: str
    environment: Environment
    problem: str | None = None  # why it could not be run
    stale_issues: list[str] = []
    checks: list[CheckResult]

    @property
    def label(self) -> str:
        return self.name + _setting(self.device, self.dtype)

    @property
    def why_no_device(self) -> str | None:
        endings = (case.ending for check in self.checks[:1] for case in check.cases.values())
        return next((ending.detail for ending in endings if ending.reason == "no device"), None)

    @property
    def errors(self) -> list[tuple[str, Outcome]]:
        endings = (
            (check.id, case.ending) for check in self.checks for case in check.cases.values()
        )
        return [(check, ending) for check, ending in endings if ending.status == "error"]


class Difference(Struct, frozen=True):
    """One comparison of one case that came out differently."""

    check: str
    number: int
    comparison: str
    kind: Kind
    was: Outcome
    now: Outcome


class Between(Struct, kw_only=True):
    before: str
    after: str
    device: str
    dtype: str

    @property
    def step(self) -> str:
        return f"{self.before} -> {self.after}{_setting(self.device, self.dtype)}"


class Change(Between, kw_only=True):
    check: str
    kind: Kind
    comparisons: int
    blocking: bool


class Suspect(Struct, kw_only=True):
    function: Function
    evidence: str
    cures: bool  # with the good build's code in its place, the case passes
    diff: str


class Explanation(Struct, kw_only=True):
    check: str
    case: str  # shrunk, as JSON
    words: str
    comparison: str
    failure: Outcome
    contrast: Contrast | None = None
    departure: str
    reproducer: str
    suspects: list[Suspect] = []

    @property
    def culprit(self) -> Suspect | None:
        """Return the suspect that an experiment has confirmed, if any."""
        return next((suspect for suspect in self.suspects if suspect.cures), None)


class Cause(Between, kw_only=True):
    """Differences that have one reason, as far as can be told."""

    title: str
    kind: Kind
    checks: list[str]
    example: Difference
    blocking: bool
    failures: list[str] = []  # by the names that accept files use
    examples: dict[str, str] = {}  # for each check, how one of its cases shows it
    also: list[str] = []  # the titles of other symptoms that the same old code cures
    needs: list[str] = []  # the features of its simplest case
    is_shrunk: bool = False  # so that case cannot do without them
    known: bool = False  # the title is that of an issue in the ledger
    accepted: str | None = None  # the reason given in an accept file
    unconfirmed: bool = False  # a fresh process did not show it
    unused: str | None = None  # a feature that it needs, and that --uses leaves out
    shown: list[str] = []  # for the user's own checkpoint: what it gave on each side
    remedy: str | None = None  # and the line that brought back the old behaviour
    explanation: Explanation | None = None

    def absorb(self, other: "Cause") -> None:
        self.checks = list(dict.fromkeys([*self.checks, *other.checks]))
        self.examples = other.examples | self.examples
        self.failures = sorted({*self.failures, *other.failures})
        self.also += [other.title] * (other.title not in {self.title, *self.also})


class Stage(Struct, kw_only=True):
    """One search of a bisection: over releases, or over commits."""

    unit: str
    fixes: bool
    before: str
    after: str
    title: str = ""  # of the commit
    undecided: list[str]  # skipped builds between the two, any of which may be the one
    flips: int
    builds: int
    tried: list[tuple[str, str, str]]  # name, verdict and reason


class Bisected(Struct, kw_only=True):
    title: str
    stages: list[Stage]
    problem: str | None = None  # why it got no further
    explanation: Explanation | None = None


class Span(Struct, kw_only=True):
    """Neighbouring releases on which a plug-in fares alike."""

    first: str
    last: str
    cause: str
    fails: bool
    crashes_in: str | None
    quote: list[str] = []  # how the arguments of attention changed at `first`


class Answer(Struct, kw_only=True):
    spans: list[Span]
    everywhere: list[str]  # failures that no release is without
    passed: list[str]
    specifier: str | None  # admits just those; None where the list of releases is not known
    requirement: str | None
    admitted: list[str]  # failing releases that the project's requirement admits
    untested: list[str]
    exceptions: dict[str, str] = {}  # each feature with which it fails wherever it runs, and how


class KnownIssue(Struct):
    kind: str
    link: str


class Scope(Struct, kw_only=True):
    """What a verdict is about."""

    families: list[str]
    selection: str | None  # the -k expression
    devices: list[str]
    dtypes: list[str]
    checks: int  # how many ran, not counting those that no build supports
    at_quick: int = 0  # checks of unedited architectures, which a gate ran at that profile
    carried_over: int = 0  # cases that ran no changed function, and have the baseline's result
    sample: int = 0  # of cases that a gate chose for the simulated device, if it did not run all
    unbuilt: dict[str, str] = {}  # the architectures of which no tiny model could be made, and why
    # For each architecture, the options with which no tiny model could be made, and why.
    untried_options: dict[str, dict[str, str]] = {}
    parts_left_out: list[str] = []  # of batching, tokenizer and trainer
    uses: list[str] = []  # the only features whose findings block; none for all
    model: str | None = None  # how the user's own checkpoint was compared
    unchecked: list[str] = []  # the candidate's changed files in which no changed code ran


class Results(Struct, kw_only=True):
    note: str = SIGNATURE
    format: int = FORMAT
    command: str
    seed: int
    profile: str
    arguments: list[str] = []  # --plugin, --with, --config and --suite, as they were given
    shards: tuple[list[int], int] | None = None  # which ones are here, and of how many
    sharded_checks: str | None = None  # identifies the checks that the shards share out
    verdict: str = ""  # a headline, then a line for each thing that qualifies it
    problem: str | None = None  # why the run proves nothing
    scope: Scope | None = None
    uncompilable: list[str] = []  # the candidate's changed files that do not compile, and why
    subjects: list[SubjectResult]
    controls: list[SubjectResult] = []
    answer: Answer | None = None
    changes: list[Change] = []
    causes: list[Cause] = []
    bisections: list[Bisected] = []
    issues: dict[str, KnownIssue] = {}

    @property
    def explanations(self) -> list[Explanation]:
        findings: list[Cause | Bisected] = [*self.causes, *self.bisections]
        return [finding.explanation for finding in findings if finding.explanation]


def load(path: Path) -> Results:
    class Header(Struct):
        format: int

    path = path / "results.json" if path.is_dir() else path
    try:
        data = path.read_bytes()
        if (found := msgspec.json.decode(data, type=Header).format) != FORMAT:
            raise Unusable(
                f"{path} has format {found}; this tconform reads {FORMAT}, so upgrade it"
            )
        results = msgspec.json.decode(data, type=Results)
        return results if results.scope else cast(Results, with_reasons(results))
    except msgspec.ValidationError as problem:
        raise Unusable(f"{path} is not a tconform results file: {problem}") from None
    except RecursionError:
        raise Unusable(f"{path} is nested too deeply to be a results file") from None
    except msgspec.DecodeError as problem:
        raise Unusable(f"{path} is truncated or is not JSON: {problem}") from None


def _setting(device: str, dtype: str) -> str:
    unusual = [word for word in (device, dtype) if word not in {"cpu", "float32"}]
    return f" ({', '.join(unusual)})" if unusual else ""
