"""Set up advice for the releases and the model that a user names."""

from collections.abc import Sequence
from importlib import metadata

from packaging.version import Version

from tconform.builds import specs
from tconform.models import own_config
from tconform.models.families import USUAL, expanded
from tconform.results import published
from tconform.results.uses import named as features_named
from tconform.support.errors import Unusable
from tconform.workflows.advice import Advisor
from tconform.workflows.relevance import User, facts_of


def advisor_for(
    releases: Sequence[str], named: Sequence[str], config: str | None, uses: Sequence[str] | None
) -> Advisor:
    history, facts = published.load(), None
    families = expanded(named or USUAL, history.families)
    if config:
        whole = own_config.fetch(config)
        family = own_config.of_config(whole, config).family
        if named and family not in families:
            raise Unusable("--family leaves out the family of --config")
        named = families = [family]
        facts = facts_of(own_config.text_part(whole, config))
    # A group, such as `all`, stands for those of its members that were tried.
    required = expanded([name for name in named if name not in {"all", "reference"}], ())
    for family in required:
        _check_covered(history, family, releases)
    tried = [family for family in families if set(releases) <= set(history.releases_of(family))]
    return Advisor(history, tried, User(facts, None if uses is None else features_named(uses)))


def _check_covered(history: published.History, family: str, releases: Sequence[str]) -> None:
    if family not in history.families:
        raise Unusable(f"the history covers {len(history.families)} model types, and not {family}")
    tried = history.releases_of(family)
    if release := next((release for release in releases if release not in tried), None):
        raise Unusable(
            f"{family} on {release} is unknown to the history, which has it on the last patch of "
            f"each minor from {history.wide[0]}; `tconform matrix {release} --family {family}` "
            "runs the checks on it"
        )


def release_in(text: str, history: published.History) -> str:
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
