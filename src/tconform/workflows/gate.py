"""The gate: does a candidate break anything that its baseline gets right?"""

from collections.abc import Sequence
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from tconform.builds import changes, specs
from tconform.builds.build import Build
from tconform.builds.index import Index
from tconform.builds.overlays import is_installed
from tconform.models.families import EVERY, USUAL, expanded
from tconform.render.common import verdict
from tconform.results.accept import Entry
from tconform.results.blocking import Judge, blocks
from tconform.results.check_id import parse_id
from tconform.results.grouping import compare_all
from tconform.results.schema import Results
from tconform.running.process import Subject
from tconform.running.protocol import Listed
from tconform.support.errors import Unusable
from tconform.support.profiles import runs_in
from tconform.workflows.contest import Contest
from tconform.workflows.session import Session
from tconform.workflows.unused import set_apart
from tconform.workflows.upgrade import Upgrade

# The suites that most likely run a changed file, by a word in its path.
HINTS = {
    "generation/": {"generate", "calls"},
    "cache_utils": {"cache"},
    "rope": {"rope"},
    "mask": {"mask", "cache"},
    "sdpa": {"sdpa"},
    "loss": {"training"},
    "modeling_layers": {"training", "heads"},
    "modeling_utils": {"checkpoint", "training", "loading", "life"},
    "config": {"checkpoint", "loading"},
    "loading": {"checkpoint", "loading"},
}


def gate(
    session: Session,
    candidate_text: str,
    baseline_text: str | None = None,
    accepted: Sequence[Entry] = (),
    *,
    fail_fast: bool = False,
) -> tuple[Results, list[Entry]]:
    """Return the results, and the accepted entries that have gone stale."""
    options, runner = session.options, session.runner
    spec = specs.parse_one(candidate_text, session.index)
    chosen = specs.parse_one(baseline_text, session.index) if baseline_text else None
    (candidate,) = session.builds([spec])
    chosen = chosen or _default_baseline(spec, candidate, session.index)
    (baseline,) = session.builds([chosen])
    if broken := changes.uncompilable(baseline, candidate):
        results = session.results("gate", [])
        headline = f"Blocked: {candidate.name} has changed files that do not compile."
        results.uncompilable, results.verdict = broken, "\n".join([headline, *broken[:20]])
        return results, []
    upgrade = Upgrade.of(session, [chosen, spec], Judge(accepted, uses=options.uses))
    if upgrade and not upgrade.selects_a_tiny_model([chosen, spec]):
        results = upgrade.added_to(session.results("gate", []))
        results.verdict = verdict(_headline(baseline, candidate, results), results)
        return results, []
    is_chosen = session.own_family or options.families or options.plugin
    affected, edited, new = ([], [], []) if is_chosen else _affected(session, [chosen, spec])
    parts = changes.affected_parts(baseline, candidate)
    of_models = affected or (USUAL if options.selection or not parts else ())
    session.select([chosen, spec], [*of_models, *EVERY * bool(parts)])
    parts = list(changes.PARTS) if options.selection else parts
    runner.select(narrowed(runner.checks, parts, None if is_chosen else of_models))
    runner.select(likeliest_first(runner.checks, baseline, candidate))
    if not is_chosen and options.profile == "full":
        bystanders = (c for c in runner.checks if c.template and c.family not in edited)
        runner.at_quick = frozenset(check.id for check in bystanders)
    if fail_fast:
        session.prepare_to_explain()
    contest = run_contest(session, baseline, candidate, accepted, fail_fast=fail_fast)
    results = findings(session, contest)
    results = upgrade.added_to(results) if upgrade else results
    if not blocks(results):
        unseen = (
            f"{name} is new, and cannot be built: {session.unbuilt[name]}"
            for name in new
            if name in session.unbuilt
        )
        results.problem = next(unseen, None) or contest.why_it_cannot_pass()
    rest = " Stopped early, so there may be more." * contest.stopped_early
    results.verdict = verdict(_headline(baseline, candidate, results) + rest, results)
    return results, [e for e in contest.stale_entries() if not (upgrade and upgrade.needs(e))]


def _affected(session: Session, sides: list[specs.Spec]) -> tuple[list[str], list[str], list[str]]:
    """List the families that may run changed code, those whose own code changed, and new ones."""
    baseline, candidate = session.builds(sides)
    if baseline.digest == candidate.digest:
        return [], [], []
    before, after = session.drafter(sides).families
    affected = changes.affected(before | after, baseline, candidate)
    edited = changes.edited(before | after, baseline, candidate)
    return expanded(affected, ()), edited, [name for name in after if name not in before]


def narrowed(
    checks: list[Listed], parts: list[str], families: Sequence[str] | None
) -> list[Listed]:
    """Keep the checks of these parts, the other checks of these families, and the user's own."""

    def is_kept(check: Listed) -> bool:
        if (suite := parse_id(check.id).suite) in changes.PARTS and check.key:
            return suite in parts
        return families is None or check.family in families or not check.key

    return list(filter(is_kept, checks))


def likeliest_first(checks: list[Listed], baseline: Build, candidate: Build) -> list[Listed]:
    """Order the checks by how likely they run changed code. None is left out."""
    changed = changes.changed_files(baseline, candidate)
    words = {
        word for part, words in HINTS.items() if any(part in f for f in changed) for word in words
    }
    words |= {owner for file in changed if (owner := changes.owner(file))}

    def hints(listed: Listed) -> int:
        check = parse_id(listed.id)
        return len(words & {check.suite, check.family, *check.parameters})

    return sorted(checks, key=lambda listed: (-hints(listed), bool(listed.template)))


def with_footprints(session: Session, baseline: Build) -> list[Subject]:
    """Return the baseline's subjects. Those note footprints that compile nothing, and so run all
    of the build's code in Python, and that have no plug-in."""
    return [
        replace(
            subject,
            notes_footprints=bool(subject.key)
            and subject.device == "cpu"
            and not runs_in("compiler", session.options.profile, subject.device),
        )
        for subject in session.subjects([baseline])
    ]


def run_contest(
    session: Session,
    baseline: Build,
    candidate: Build,
    accepted: Sequence[Entry],
    *,
    fail_fast: bool,
) -> Contest:
    is_an_edit = (baseline.version, baseline.packages) == (candidate.version, candidate.packages)
    before = with_footprints(session, baseline) if is_an_edit else session.subjects([baseline])
    pairs = zip(before, session.subjects([candidate], baseline), strict=True)
    contest = Contest(session.runner, list(pairs), Judge(accepted, uses=session.options.uses))
    # Whether a finding needs an unused feature is known only once it has been shrunk.
    fail_fast = fail_fast and not session.options.uses
    has_only_a_cpu = all(device == "cpu" for device, _ in session.settings)
    contest.run(fail_fast=fail_fast, simulates=has_only_a_cpu and not session.options.devices)
    return contest


def findings(session: Session, contest: Contest) -> Results:
    runner = session.runner
    subjects = [pair[side] for side in (0, 1) for pair in contest.pairs]
    if session.options.plugin:  # the controls need only run what failed
        for subject in subjects:
            ran = runner.results.get(subject, {}).items()
            failed = {check for check, cases in ran if any(r.failures for r in cases.values())}
            runner.only[subject.control] = failed
        runner.complete([subject.control for subject in subjects])
    results = session.results("gate", subjects)
    results.scope = session.scope(results.subjects[len(contest.pairs) :])
    results.scope.unchecked, results.scope.at_quick = contest.unchecked, len(runner.at_quick)
    results.scope.carried_over = contest.carried_over
    if (last := contest.pairs[-1][1]) in runner.few:
        results.scope.sample = sum(map(len, runner.results[last].values()))
    confirmed = {(s.device, s.dtype, c) for (s, c), holds in contest.confirmed.items() if holds}
    compare_all(results, judge := replace(contest.judge, confirmed=confirmed), runner.cases.traits)
    set_apart(results, runner, subjects, judge)
    session.explain(results, subjects)
    return results


def _default_baseline(spec: specs.Spec, candidate: Build, index: Index) -> specs.Release:
    """Return the release that a tree was edited from, or else the newest older one."""
    try:
        version = Version(Version(candidate.version).public)
    except InvalidVersion:
        raise Unusable(f"{candidate.name} states no version; pass --baseline") from None
    edited = not isinstance(spec, specs.Release | specs.Installed)
    if edited and (is_installed(version, index) or version in index.known):
        return specs.Release(version)
    if older := [release for release in index.releases if release < version]:
        return specs.Release(older[-1])
    raise Unusable(f"no supported release is older than {version}; pass --baseline")


def _headline(baseline: Build, candidate: Build, results: Results) -> str:
    if not blocks(results):
        but = ", beyond what was accepted" * any(cause.accepted for cause in results.causes)
        but += ", among the features that you use" * any(c.unused for c in results.causes)
        note = " The two hold the same package." * (baseline.files == candidate.files)
        return (
            f"Passed: {candidate.name} breaks nothing that {baseline.name} gets right{but}.{note}"
        )
    checks = len({change.check for change in results.changes if change.blocking})
    return (
        f"Blocked: {candidate.name} against {baseline.name}; "
        f"checks with a blocking change: {checks}."
    )
