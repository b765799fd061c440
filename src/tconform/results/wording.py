"""Name invariants and features as those who use transformers know them."""

from functools import cache

import msgspec

from tconform.results.check_id import parse_id
from tconform.support.paths import FIXTURES


@cache
def tables() -> dict[str, dict[str, str]]:
    text = (FIXTURES / "wording.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, dict[str, str]])


def broken_promise(check: str) -> str:
    """Say what a build does that fails this check: "sees later tokens"."""
    invariant = parse_id(check).invariant
    return tables()["broken"].get(invariant, f"gives wrong results in {invariant}")


def feature_name(feature: str) -> str:
    kind, _, name = feature.partition(" ")
    owners = {"option": "the config's", "setting": "generate's", "head": "the class"}
    return tables()["lacked"].get(feature, f"{owners[kind]} {name}" if kind in owners else feature)
