"""`tconform gate`: exit 1 if a candidate breaks what its baseline gets right."""

from argparse import Namespace
from contextlib import suppress
from functools import partial

from tconform.commands.session import Session, publish, session
from tconform.errors import Unusable
from tconform.harness import accept, catalog, changes, specs
from tconform.harness.builds import Build
from tconform.harness.causes import compare_all
from tconform.harness.gate import Gate, default_baseline, likeliest_first
from tconform.harness.tally import scope_of
from tconform.model.families import FAMILIES, USUAL
from tconform.render import folder, terminal
from tconform.render.common import verdict
from tconform.results import Results


def run(options: Namespace) -> int:
    folder.withdraw(options.out)  # however this run ends, no earlier pass may stand for it
    try:
        results, stale = _gate(options)
    except Unusable as problem:
        results = Results(command="gate", seed=options.seed, profile=options.profile, subjects=[])
        results.problem, results.verdict = str(problem), f"Proves nothing: {problem}"
        with suppress(Unusable, OSError):  # which may be the very problem
            folder.write(results, options.out)
        raise
    publish(results, options)
    for entry in stale:
        terminal.say(f"Stale in {options.accept}, since it accepts nothing here: {entry.reason}")
    if entries := [accept.entry_text(cause) for cause in results.causes if cause.blocking]:
        terminal.say(
            "\nIf these changes are intended, put this in a file and pass --accept FILE:\n"
        )
        terminal.say("\n".join(entries))
    if results.problem:
        raise Unusable(results.problem)
    return int(bool(results.uncompilable) or any(change.blocking for change in results.changes))


def _gate(options: Namespace) -> tuple[Results, list[accept.Entry]]:
    """Return the results, and the accepted entries that have gone stale."""
    accepted = accept.load(options.accept) if options.accept else []
    with session(options, default_families=["all"]) as current:
        spec = specs.parse_one(options.candidate, current.index)
        chosen = options.baseline and specs.parse_one(options.baseline, current.index)
        (candidate,) = current.builds([spec])
        (baseline,) = current.builds([chosen or default_baseline(spec, candidate, current.index)])
        if broken := changes.uncompilable(baseline, candidate):
            results = current.results("gate", [])
            headline = f"Blocked: {candidate.name} has changed files that do not compile."
            results.uncompilable, results.verdict = broken, "\n".join([headline, *broken[:20]])
            return results, []
        if not (options.family or options.config):
            affected = [] if options.plugin else changes.affected(FAMILIES, baseline, candidate)
            current.select(catalog.select(options.k, list(dict.fromkeys([*USUAL, *affected]))))
        current.select(likeliest_first(current.survey.checks, baseline, candidate))
        if options.fail_fast:
            current.prepare_to_explain()
        gate = judge(current, baseline, candidate, accepted, fail_fast=options.fail_fast)
        results = findings(current, gate)
    results.problem = None if gate.blocks else gate.why_it_cannot_pass()
    results.verdict = verdict(_headline(gate, results), results)
    return results, gate.stale_entries()


def judge(
    current: Session,
    baseline: Build,
    candidate: Build,
    accepted: list[accept.Entry],
    *,
    fail_fast: bool,
) -> Gate:
    pairs = zip(current.subjects([baseline]), current.subjects([candidate], baseline), strict=True)
    gate = Gate(current.survey, list(pairs), accepted)
    gate.run(fail_fast=fail_fast)
    return gate


def findings(current: Session, gate: Gate) -> Results:
    subjects = [pair[side] for side in (0, 1) for pair in gate.pairs]
    if current.options.plugin:  # the controls need only run what failed
        for subject in subjects:
            ran = current.survey.results.get(subject, {})
            current.survey.only[subject.control] = {
                c for c, cases in ran.items() if any(r.failures for r in cases.values())
            }
        current.survey.complete([subject.control for subject in subjects])
    results = current.results("gate", subjects)
    assert results.scope
    results.scope = scope_of(results.subjects[len(gate.pairs) :], results.scope.selection)
    results.scope.unchecked = gate.unchecked
    compare_all(results, partial(accept.reason_for, gate.accepted))
    confirmed = {
        (s.device, s.dtype, check) for (s, check), holds in gate.confirmed.items() if holds
    }
    for change in results.changes:
        change.blocking &= (change.device, change.dtype, change.check) in confirmed
    for cause in results.causes:
        if cause.blocking and not any(
            (cause.device, cause.dtype, c) in confirmed for c in cause.checks
        ):
            cause.blocking, cause.unconfirmed = False, True
    current.explain(results, subjects)
    return results


def _headline(gate: Gate, results: Results) -> str:
    baseline, candidate = (subject.build.name for subject in gate.pairs[0])
    if not gate.blocks:
        but = ", beyond what was accepted" * any(cause.accepted for cause in results.causes)
        same = gate.pairs[0][0].build.files == gate.pairs[0][1].build.files
        note = " The two hold the same files." * same
        return f"Passed: {candidate} breaks nothing that {baseline} gets right{but}.{note}"
    checks = len({change.check for change in results.changes if change.blocking})
    rest = " Stopped early, so there may be more." * gate.stopped_early
    return (
        f"Blocked: {candidate} against {baseline}; checks with a blocking change: {checks}.{rest}"
    )
