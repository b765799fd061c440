"""Choose the few cases that the gate runs on the simulated device, which is slow."""

from collections import Counter, defaultdict

from tconform.models.families import FAMILIES
from tconform.results.check_id import NO_FAMILY, parse_id
from tconform.running.process import Subject
from tconform.running.runner import Runner
from tconform.support.profiles import SIMULATED, runs_in

CASES_A_LINE = 8


def cases_that_reach_the_change(runner: Runner, candidate: Subject) -> dict[str, list[int]]:
    """From the candidate's run on the CPU, pick cases for each changed line.

    A misplaced tensor may do its harm only later, and only with some option. So the cases also
    take in every family, invariant and trait with which any changed code ran.
    """
    chosen, covered = defaultdict(list), Counter[object]()
    reached = runner.reached.get(candidate, {})
    for check, number in sorted(reached, key=lambda case: (case[1], case[0])):
        listed, name = runner.cases.catalog.checks[check], parse_id(check)
        passes = runner.results[candidate][check][number].status == "pass"
        if name.family == NO_FAMILY or not runs_in(listed.needs, runner.profile, SIMULATED):
            continue
        lines = [(file, line) for file, own in reached[check, number].items() for line in own]
        traits = runner.cases.nth(check, number).traits if name.family in FAMILIES else ()
        kinds = [name.family, (name.invariant, name.parameters), *traits]
        is_new = not all(map(covered.get, kinds))
        if passes and (is_new or any(covered[line] < CASES_A_LINE for line in lines)):
            chosen[check].append(number)
            covered.update([*lines, *kinds])
    return dict(chosen)
