"""`tconform advise`: answer from the published history, running nothing."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby

from tconform.models.families import FAMILIES
from tconform.render.common import counted, listed
from tconform.render.terminal import say
from tconform.results import published
from tconform.results.published import ABSENT, SHOWN, UNKNOWN
from tconform.workflows.advice import NOT_THERE_YET, Advisor, Fault
from tconform.workflows.advise import advisor_for, release_in
from tconform.workflows.relevance import ORDINARY


def advise(arguments: Namespace) -> int:
    named = filter(None, [arguments.release, arguments.upgrade])
    releases = [release_in(text, published.load()) for text in named]
    advisor = advisor_for(releases, arguments.family or [], arguments.config, arguments.uses)
    for release in releases:
        if absent := advisor.absent_from(release):
            say(f"transformers {release} has no {listed(absent)}.", "bold")
    if advisor.absent_from(releases[-1]) == advisor.families:
        return 0
    scope = arguments.config or listed(advisor.families)
    if arguments.upgrade:
        _show_upgrade(advisor, scope, *releases)
    else:
        _show_release(advisor, scope, *releases)
    if others := [family for family in advisor.families if family not in FAMILIES]:
        say(
            f"\nMost faults of shared code, such as generate, were not tried on {listed(others, 3)}"
            ", nor were features and defaults. `--family llama` lists those."
        )
    return 0


def _show_release(advisor: Advisor, scope: str, release: str) -> None:
    faults = advisor.faults(release)
    by_tier = groupby(faults, key=lambda fault: advisor.user.tier_of(fault.issue))
    tiers = {tier: list(members) for tier, members in by_tier}
    yanked = ", which was yanked," * (release in advisor.history.yanked)
    ordinary = len(tiers.get(ORDINARY, []))
    say(
        f"transformers {release}{yanked} has {counted(ordinary, 'known fault')} in ordinary use, "
        f"and {counted(len(faults) - ordinary, 'other')}, for {scope}."
    )
    for tier, members in tiers.items():
        say(f"\n{tier}:", "bold")
        for fault in members:
            details = _details(advisor, fault, release) if tier == ORDINARY else ()
            say("\n    ".join([_line(fault), *details, _way_out(advisor, fault, release)]))
    if unknown := advisor.faults(release, UNKNOWN):
        say(
            f"\nUnknown, since the witness failed in another way: {counted(len(unknown), 'fault')}."
        )


def _show_upgrade(advisor: Advisor, scope: str, old: str, new: str) -> None:
    def faults(before: str, after: str, *, in_detail: bool = False) -> list[str]:
        return [
            "\n    ".join([_line(fault), *(_details(advisor, fault, new) if in_detail else ())])
            for fault in advisor.faults_that_go(old, before, new, after)
        ]

    def changes(found: dict[str, list[str]]) -> list[str]:
        return [f"  {what} [{listed(families)}]" for what, families in found.items()]

    yanked = ", which was yanked" * (new in advisor.history.yanked)
    say(f"From transformers {old} to {new}{yanked}, for {scope}:")
    always = {
        "Breaks": faults(ABSENT, SHOWN, in_detail=True),
        "Differs": changes(advisor.differences(old, new)),
        "Changes defaults": changes(advisor.changed_defaults(old, new)),
        "Removes": changes(advisor.removed(old, new)),
        "Fixes": faults(SHOWN, ABSENT),
        "Brings, with features that are new": faults(NOT_THERE_YET, SHOWN),
        "Leaves": faults(SHOWN, SHOWN),
    }
    doubts = {
        f"In {new}; unknown in {old}, where the witness fails in another way": faults(
            UNKNOWN, SHOWN
        ),
        f"In {old}; unknown in {new}, where the witness fails in another way": faults(
            SHOWN, UNKNOWN
        ),
        f"Not in {old}; unknown in {new}, where the witness fails in another way": faults(
            ABSENT, UNKNOWN
        ),
    }
    for heading, lines in (always | {k: lines for k, lines in doubts.items() if lines}).items():
        say(f"\n{heading}:{' nothing known' * (not lines)}", "bold")
        for line in lines:
            say(line)


def _line(fault: Fault) -> str:
    issue = fault.issue
    return f"  {issue.title} [{issue.nature}; {issue.use}; {listed(fault.families, 4)}]"


def _details(advisor: Advisor, fault: Fault, release: str) -> Iterator[str]:
    yield f"Trigger: {fault.issue.trigger}"
    if workaround := advisor.workaround(fault, release):
        yield f"Workaround: {workaround}"
    if fault.issue.link:
        yield fault.issue.link


def _way_out(advisor: Advisor, fault: Fault, release: str) -> str:
    nearest = " and ".join(advisor.nearest_without(fault, release))
    said = f"Nearest without it: {nearest}" if nearest else "No release is shown to be without it"
    later = advisor.next_inapplicable(fault, release)
    return f"{said}; its witness does not apply to {later}" if later else said
