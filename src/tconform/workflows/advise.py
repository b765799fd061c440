"""Set up advice for the releases and the model that a user names."""

import json
from collections.abc import Sequence
from functools import partial
from importlib import metadata

from msgspec.structs import replace
from packaging.version import Version

from tconform.builds import specs
from tconform.models import own_config
from tconform.models.reading import read
from tconform.results import published
from tconform.support.errors import Unusable
from tconform.workflows.advice import Advisor
from tconform.workflows.relevance import can_befall, needs


def advisor_for(named: Sequence[str], config: str | None) -> Advisor:
    history, model = published.load(), None
    if config:
        text = own_config.shrink(own_config.fetch(config), config).config.shrunk
        model = replace(read(json.loads(text)), source=text)
    named = [family for family in named if family not in {"all", "reference"}]
    if model and named and model.family not in named:
        raise Unusable("--family leaves out the family of --config")
    families = [model.family] if model else named or history.families
    if uncovered := [family for family in families if family not in history.families]:
        raise Unusable(
            f"the history covers {', '.join(history.families)}, and not {uncovered[0]}; "
            "`tconform matrix` runs the checks on any family that tconform knows"
        )
    if model:
        return Advisor(history, families, partial(can_befall, model), needs(model))
    return Advisor(history, families, lambda *_: True)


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
