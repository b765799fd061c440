"""`tconform advise`: answer from the published history, running nothing."""

from argparse import Namespace

from tconform.render.common import counted
from tconform.render.terminal import say
from tconform.results import published
from tconform.workflows.advice import Advisor, Item
from tconform.workflows.advise import advisor_for, release_in


def advise(arguments: Namespace) -> int:
    advisor = advisor_for(arguments.family or [], arguments.config)
    old = release_in(arguments.release, advisor.history)
    scope = arguments.config or ", ".join(advisor.families)
    if arguments.upgrade:
        _show_upgrade(advisor, old, release_in(arguments.upgrade, advisor.history), scope)
    else:
        _show_release(advisor, old, scope)
    return 0


def _show_release(advisor: Advisor, release: str, scope: str) -> None:
    if not _show_lacks(advisor, release):
        return
    faults = advisor.faults(release)
    yanked = ", which was yanked," * (release in advisor.history.yanked)
    say(f"transformers {release}{yanked} has {counted(len(faults), 'known fault')} for {scope}.")
    for entry in sorted(faults, key=lambda entry: entry.topic.kind):
        say(f"\n{_line(entry)}", "bold")
        if nearest := advisor.nearest_without(entry, release):
            say(f"  Nearest without it: {' and '.join(nearest)}")
        else:
            say("  No release is shown to be without it.")
        if likely := advisor.likely_fixed_in(entry, release):
            say(f"  Likely gone in {likely}, where other faults hide the proof.")
        if gone := advisor.gone_with_its_feature(entry, release):
            say(f"  {gone} no longer has the feature.")
        if entry.topic.link:
            say(f"  {entry.topic.link}")
    _explain_likely(faults)


def _show_upgrade(advisor: Advisor, old: str, new: str, scope: str) -> None:
    _show_lacks(advisor, old)
    _show_lacks(advisor, new)
    say(f"From transformers {old} to {new}, for {scope}:")
    groups = advisor.upgrade(old, new)
    for heading, entries in groups.items():
        say(f"\n{heading}:{' nothing' * (not entries)}", "bold")
        for entry in entries:
            say(f"  {_line(entry)}")
    _explain_likely([entry for entries in groups.values() for entry in entries])


def _show_lacks(advisor: Advisor, release: str) -> bool:
    """Say what the release lacks of what is needed. Return whether it has any of the families."""
    lacks = {entry.topic.title: entry.families for entry in advisor.lacking(release)}
    if absent := lacks.pop(published.THE_FAMILY, []):
        say(f"transformers {release} has no {' and no '.join(absent)}.", "bold")
    if lacks:
        say(f"transformers {release} lacks what this model needs: {', '.join(lacks)}.", "bold")
    return set(absent) != set(advisor.families)


def _line(entry: Item) -> str:
    remarks = filter(None, [entry.topic.kind, ", ".join(entry.families)])
    return f"{entry.topic.title} [{'; '.join(remarks)}]{' (likely)' * (not entry.is_shown)}"


def _explain_likely(entries: list[Item]) -> None:
    if not all(entry.is_shown for entry in entries):
        say("\n(likely): another fault hides this one, so the ledger's range of releases decides.")
