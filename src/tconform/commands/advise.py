"""`tconform advise`: answer from the published history, running nothing."""

import json
from argparse import Namespace
from functools import partial
from importlib import metadata

from msgspec.structs import replace
from packaging.version import Version

from tconform.errors import Unusable
from tconform.harness import own_model, specs
from tconform.history import record
from tconform.history.advice import Advisor, Entry
from tconform.history.relevance import can_befall, needs
from tconform.model.reading import read
from tconform.render.common import counted
from tconform.render.terminal import say


def run(options: Namespace) -> int:
    history = record.load()
    old = _release(options.release, history)
    new = options.upgrade and _release(options.upgrade, history)
    model = None
    if options.config:
        text = own_model.shrink(own_model.fetch(options.config), options.config).config.shrunk
        model = replace(read(json.loads(text)), source=text)
    named = [family for family in options.family or [] if family != "all"]
    if model and named and model.family not in named:
        raise Unusable("--family leaves out the family of --config")
    families = [model.family] if model else named or history.families
    if uncovered := [family for family in families if family not in history.families]:
        raise Unusable(
            f"the history covers {', '.join(history.families)}, and not {uncovered[0]}; "
            "`tconform matrix` runs the checks on any family that tconform knows"
        )

    advisor = Advisor(history, families, lambda *_: True)
    if model:
        advisor = Advisor(history, families, partial(can_befall, model), needs(model))
    scope = options.config or ", ".join(families)
    if new:
        _show_upgrade(advisor, old, new, scope)
    else:
        _show_release(advisor, old, scope)
    return 0


def _release(text: str, history: record.History) -> str:
    newest = history.releases[-1]
    if text.lower() == "installed":
        try:
            text = metadata.version("transformers")
        except metadata.PackageNotFoundError:
            raise Unusable("no transformers is installed beside tconform") from None
    wanted = specs.version_in(newest if text.lower() == "latest" else text)
    if wanted is None:
        raise Unusable(f"{text!r} is not a release, `latest` or `installed`")
    is_minor = len(wanted.release) < 3 and not wanted.is_prerelease
    for release in reversed(history.releases):
        starts_so = Version(release).release[: len(wanted.release)] == wanted.release
        if starts_so if is_minor else Version(release) == Version(wanted.public):
            return release
    raise Unusable(
        f"transformers {wanted} is unknown to the history, which runs from {history.releases[0]} "
        f"to {newest}; `tconform matrix {text}` runs the checks on it"
    )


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
    if absent := lacks.pop(record.THE_FAMILY, []):
        say(f"transformers {release} has no {' and no '.join(absent)}.", "bold")
    if lacks:
        say(f"transformers {release} lacks what this model needs: {', '.join(lacks)}.", "bold")
    return set(absent) != set(advisor.families)


def _line(entry: Entry) -> str:
    remarks = filter(None, [entry.topic.kind, ", ".join(entry.families)])
    return f"{entry.topic.title} [{'; '.join(remarks)}]{' (likely)' * (not entry.is_shown)}"


def _explain_likely(entries: list[Entry]) -> None:
    if not all(entry.is_shown for entry in entries):
        say("\n(likely): another fault hides this one, so the ledger's range of releases decides.")
