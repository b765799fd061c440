"""`tconform gate`: exit 1 if a candidate breaks what its baseline gets right."""

from argparse import Namespace
from functools import partial

from tconform.commands.session import Session, publish, session, why_nothing_is_proved
from tconform.errors import Unusable
from tconform.harness import accept, specs
from tconform.harness.builds import Build, prepare
from tconform.harness.catalog import listed_checks
from tconform.harness.causes import compare_all
from tconform.harness.diff import differences
from tconform.harness.gate import Gate, default_baseline, likeliest_first
from tconform.render import terminal
from tconform.results import Results


def run(options: Namespace) -> int:
    accepted = accept.load(options.accept) if options.accept else []
    with session(options) as current:
        spec = specs.parse_one(options.candidate, current.index)
        chosen = options.baseline and specs.parse_one(options.baseline, current.index)
        candidate = prepare(spec, current.index)
        baseline = prepare(
            chosen or default_baseline(spec, candidate, current.index), current.index
        )
        gate, results = judge(current, baseline, candidate, accepted)

    problem = None if gate.blocks else _why_it_cannot_pass(gate, results)
    results.verdict = f"Proves nothing: {problem}" if problem else _verdict(gate, results)
    publish(results, options)
    for entry in _stale(gate):
        terminal.say(f"Stale in {options.accept}, since it accepts nothing here: {entry.reason}")
    if gate.blocks:
        terminal.say("If these changes are intended, put this in a file and pass --accept FILE:\n")
        terminal.say("\n".join(accept.entry_text(c) for c in results.causes if c.blocking))
    if problem:
        raise Unusable(problem)
    return int(gate.blocks)


def judge(
    current: Session, baseline: Build, candidate: Build, accepted: list[accept.Entry]
) -> tuple[Gate, Results]:
    survey = current.survey
    survey.checks = likeliest_first(survey.checks, baseline, candidate)
    before, after = current.subjects([baseline]), current.subjects([candidate])
    gate = Gate(survey, list(zip(before, after, strict=True)), accepted)
    gate.run(fail_fast=current.options.fail_fast)

    results = current.results("gate", before + after)
    compare_all(results, partial(accept.reason_for, accepted))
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
    current.explain(results, before + after)
    return gate, results


def _why_it_cannot_pass(gate: Gate, results: Results) -> str | None:
    if problem := why_nothing_is_proved(results):
        return problem
    if gate.confirmed:
        _, check = next(iter(gate.confirmed))
        return f"{check} failed once but not in a fresh process; run again with --fresh"
    for baseline, candidate in gate.pairs:
        before, after = (gate.survey.results[subject] for subject in (baseline, candidate))
        if any(not cases or cases.keys() != after[check].keys() for check, cases in before.items()):
            return f"results are missing for {candidate.build.name}"
        if not any(
            o.status == "pass"
            for cases in before.values()
            for r in cases.values()
            for o in r.comparisons
        ):
            return f"no selected comparison passes on the baseline {baseline.build.name}"
    return None


def _verdict(gate: Gate, results: Results) -> str:
    baseline, candidate = (subject.build.name for subject in gate.pairs[0])
    if not gate.blocks:
        return f"Passed: {candidate} breaks nothing that {baseline} gets right" + (
            ", beyond what was accepted." if any(c.accepted for c in results.causes) else "."
        )
    checks = len({change.check for change in results.changes if change.blocking})
    rest = " Stopped early, so there may be more." if gate.stopped_early else ""
    return (
        f"Blocked: {candidate} against {baseline}; checks with a blocking change: {checks}.{rest}"
    )


def _stale(gate: Gate) -> list[accept.Entry]:
    """List the entries that accept nothing, although checks that they name were run."""
    if gate.stopped_early or gate.survey.problems:
        return []
    found = [
        difference
        for baseline, candidate in gate.pairs
        for check, before in gate.survey.results[baseline].items()
        for difference in differences(check, before, gate.survey.results[candidate][check])
        if difference.blocking
    ]
    left_out = listed_checks().keys() - {check.id for check in gate.survey.checks}
    return [
        entry
        for entry in gate.accepted
        if not any(map(entry.covers, found)) and not any(map(entry.names, left_out))
    ]
