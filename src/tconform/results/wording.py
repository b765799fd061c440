"""Name failures, invariants and features as those who use transformers know them."""

from functools import cache

import msgspec

from tconform.results.check_id import parse_id
from tconform.results.diff import failure_name, symptom
from tconform.results.outcomes import Outcome
from tconform.results.schema import Difference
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


def said(outcome: Outcome) -> str:
    if outcome.status == "wrong" or (outcome.recorded and outcome.detail):
        return f"{outcome.comparison} {outcome.detail}"
    if outcome.status == "pass" and not outcome.is_refusal:
        return f"{outcome.comparison}: error {outcome.error:.1e} of {outcome.tolerance:.1e} allowed"
    if outcome.reason == "lacked":
        return f"it does not have {feature_name(outcome.named)}"
    return outcome.detail + (f" (in {outcome.raised_in})" if outcome.raised_in else "")


def shown_by(found: Difference) -> str:
    return said(found.was if found.kind == "fixed" else found.now)


def title_of(found: Difference) -> str:
    """Name a difference in words that all others of its cause share."""
    promise = broken_promise(found.check)
    match found.kind:
        case "fixed":
            return _failure(found.was, promise)
        case "added" if found.now.status == "pass":
            return _failure(found.was, promise)
        case "differs" if parse_id(found.check).name.startswith("any_") or "same" in promise:
            return _sentence(promise)
        case "differs":
            return f"Gives other values in {parse_id(found.check).invariant}"
        case "drifted" if found.now.reason == "seeded":
            return "same seed, other tokens"
        case "drifted":
            return f"Larger errors in {parse_id(found.check).invariant}"
    return _failure(found.now, promise)


def _failure(outcome: Outcome, promise: str) -> str:
    if outcome.status == "wrong":
        return _sentence(promise)
    if outcome.reason == "lacked":
        return feature_name(outcome.named)
    if outcome.status != "crash" or not outcome.raised_in:
        return _sentence(outcome.detail.removeprefix("it "))
    # Many architectures have a copy of one function, each under a name of its own.
    is_a_models = outcome.raised_in.startswith("models/")
    return f"Raises {symptom(outcome) if is_a_models else failure_name(outcome)}"


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
