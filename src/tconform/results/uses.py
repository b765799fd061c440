"""The features that a user depends on. A finding that needs any other feature does not block."""

import re
from collections.abc import Iterable, Set
from difflib import get_close_matches
from functools import cache

import msgspec
from msgspec import Struct

from tconform.results.check_id import parse_id
from tconform.support.errors import Unusable
from tconform.support.expression import Expression
from tconform.support.paths import FIXTURES


class Feature(Struct, frozen=True, forbid_unknown_fields=True):
    about: str
    check: str | None = None
    case: str | None = None
    implied: bool = False
    ordinary: bool = False


@cache
def features() -> dict[str, Feature]:
    return msgspec.toml.decode((FIXTURES / "uses.toml").read_bytes(), type=dict[str, Feature])


def _chosen() -> dict[str, Feature]:
    return {name: feature for name, feature in features().items() if not feature.implied}


def features_of(check: str, traits: Set[str]) -> list[str]:
    """List all the features that a case uses."""
    return [
        name
        for name, feature in features().items()
        if (feature.check and re.search(feature.check, _text_of(check)))
        or (feature.case and _expression(feature.case).among(traits))
    ]


def rare(needs: Iterable[str]) -> list[str]:
    return [name for name in needs if name in features() and not features()[name].ordinary]


def _text_of(check: str) -> str:
    name = parse_id(check)
    return " ".join([name.invariant, *name.parameters])


def named(texts: Iterable[str]) -> frozenset[str]:
    """Find the features that a user wrote, in any case and with hyphens or spaces."""
    names = {name.lower(): name for name in features()}
    words = [" ".join(re.split(r"[\s_-]+", w.strip().lower())) for t in texts for w in t.split(",")]
    for word in (word for word in words if word and word not in names):
        alike = "".join(f"; did you mean {name!r}?" for name in get_close_matches(word, names, 1))
        raise Unusable(f"--uses knows no feature {word!r} (see `tconform checks --uses`){alike}")
    return frozenset(names[word] for word in words if word)


@cache
def unused_by_check(check: str, uses: frozenset[str]) -> list[str]:
    """List the features of a check that the user does without."""
    text = _text_of(check)
    own = {k: f.check for k, f in _chosen().items() if f.check and re.search(f.check, text)}
    if own.keys() & uses:  # then it is about something that this user calls
        own.pop("unusual calls", None)
    shared = {pattern for key in own.keys() & uses for pattern in own[key].split("|")}
    # A check that serves two features, such as both half precisions, counts if either is used.
    return [
        key
        for key, patterns in own.items()
        if any(re.search(pattern, text) for pattern in {*patterns.split("|")} - shared)
    ]


def unused_by_case(traits: Set[str], uses: frozenset[str]) -> list[str]:
    unused = ((key, feature.case) for key, feature in _chosen().items() if key not in uses)
    return [key for key, case in unused if case and _expression(case).among(traits)]


_expression = cache(Expression)
