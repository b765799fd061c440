"""`tconform gate`: exit 1 if a candidate breaks what its baseline gets right."""

from argparse import Namespace
from functools import partial

from tconform.commands.session import Session, publish, session
from tconform.errors import Unusable
from tconform.harness import accept, specs
from tconform.harness.builds import Build
from tconform.harness.causes import compare_all
from tconform.harness.gate import Gate, default_baseline, likeliest_first
from tconform.render import terminal
from tconform.results import Results


def run(options: Namespace) -> int:
    accepted = accept.load(options.accept) if options.accept else []
    with session(options) as current:
        spec = specs.parse_one(options.candidate, current.index)
        chosen = options.baseline and specs.parse_one(options.baseline, current.index)
        (candidate,) = current.builds([spec])
        (baseline,) = current.builds([chosen or default_baseline(spec, candidate, current.index)])
        current.survey.checks = likeliest_first(current.survey.checks, baseline, candidate)
        if options.fail_fast:
            current.prepare_to_explain()
        gate = judge(current, baseline, candidate, accepted, fail_fast=options.fail_fast)
        results = findings(current, gate)

    problem = None if gate.blocks else gate.why_it_cannot_pass()
    results.verdict = f"Proves nothing: {problem}" if problem else _verdict(gate, results)
    publish(results, options)
    for entry in gate.stale_entries():
        terminal.say(f"Stale in {options.accept}, since it accepts nothing here: {entry.reason}")
    if gate.blocks:
        terminal.say(
            "\nIf these changes are intended, put this in a file and pass --accept FILE:\n"
        )
        terminal.say("\n".join(accept.entry_text(c) for c in results.causes if c.blocking))
    if problem:
        raise Unusable(problem)
    return int(gate.blocks)


def judge(
    current: Session,
    baseline: Build,
    candidate: Build,
    accepted: list[accept.Entry],
    *,
    fail_fast: bool,
) -> Gate:
    pairs = zip(current.subjects([baseline]), current.subjects([candidate]), strict=True)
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


def _verdict(gate: Gate, results: Results) -> str:
    baseline, candidate = (subject.build.name for subject in gate.pairs[0])
    if not gate.blocks:
        but = ", beyond what was accepted" * any(cause.accepted for cause in results.causes)
        return f"Passed: {candidate} breaks nothing that {baseline} gets right{but}."
    checks = len({change.check for change in results.changes if change.blocking})
    rest = " Stopped early, so there may be more." * gate.stopped_early
    return (
        f"Blocked: {candidate} against {baseline}; checks with a blocking change: {checks}.{rest}"
    )
