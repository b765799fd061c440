"""What a user's own checkpoint does on one build, and how that differs between two."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

Prompt = str | list[dict[str, Any]]  # a text, or the messages of a chat
# For each place that takes a setting: its keywords, with their values as Python source.
Settings = dict[str, dict[str, str]]
SEEDED = "sampled text"  # random numbers decide it, so a change alone does not block
# The topics other than texts that need `generate`.
OF_GENERATE = ("sampling probabilities", "scores of beam search", "what generate returns")
MOST_SHOWN = 70  # characters of one value


class Measured(Struct, frozen=True):
    rows: list[list[float]]
    noise: float  # how far rounding can move one of them


class Continuation(Struct, frozen=True):
    tokens: list[int]
    pieces: list[str]  # each token's text
    logprobs: list[float]
    margins: list[float]  # by which each token beat the next best
    noise: float  # how far rounding can move a log-probability


class Behaviour(Struct, kw_only=True):
    """Each table is by topic, and most topics have an entry for each prompt."""

    problem: str | None = None  # why it did not load or run
    is_causal: bool = True
    rows: list[list[int]] = []  # each prompt's ids
    defaults: Settings = {}  # what was chosen for the arguments that were left out
    exact: dict[str, list[str]] = {}
    measured: dict[str, Measured] = {}
    continuations: dict[str, list[Continuation]] = {}
    layers: list[Measured] = []  # a digest of each hidden state


@dataclass(frozen=True)
class Shift:
    topic: str
    prompt: int | None  # the first that shows it, if it has to do with one
    before: str
    after: str
    where: str = ""


def shifts(old: Behaviour, new: Behaviour) -> list[Shift]:
    """Find each topic on which the two differ by more than the old one's rounding."""
    if new.problem:
        return [Shift("running", None, "it runs", new.problem)]
    found = [*_of_texts(old, new), *_of_exact_values(old, new), *_of_numbers(old, new)]
    return list({shift.topic: shift for shift in reversed(found)}.values())[::-1]


def first_layer_that_differs(old: Behaviour, new: Behaviour) -> str | None:
    for number, (before, after) in enumerate(zip(old.layers, new.layers, strict=False)):
        if _largest_gap(before.rows[0], after.rows[0])[1] > before.noise:
            return f"layer {number - 1}" if number else "the embeddings"
    return None


def _of_exact_values(old: Behaviour, new: Behaviour) -> Iterator[Shift]:
    for topic, values in old.exact.items():
        later = new.exact.get(topic, ["nothing"] * len(values))
        for number, (before, after) in enumerate(zip(values, later, strict=True)):
            if before != after and not before.startswith("raises "):
                alike = next(
                    (n for n, (x, y) in enumerate(zip(before, after, strict=False)) if x != y),
                    min(len(before), len(after)),
                )
                start = 0 if max(len(before), len(after)) <= MOST_SHOWN else max(0, alike - 20)
                sides = (
                    "..." * bool(start) + v[start : start + 2 * MOST_SHOWN] for v in (before, after)
                )
                yield Shift(topic, number if len(values) > 1 else None, *sides)


def _of_numbers(old: Behaviour, new: Behaviour) -> Iterator[Shift]:
    for topic in (topic for topic in old.measured if topic in new.measured):
        before, after = old.measured[topic], new.measured[topic]
        for number, (one, other) in enumerate(zip(before.rows, after.rows, strict=True)):
            place, gap = _largest_gap(one, other)
            if gap > before.noise:
                where = f"where rounding moves them by {before.noise:.1g} at most"
                yield Shift(topic, number, f"{one[place]:.5g}", f"{other[place]:.5g}", where)


def _of_texts(old: Behaviour, new: Behaviour) -> Iterator[Shift]:
    for topic in (topic for topic in old.continuations if topic in new.continuations):
        pairs = list(zip(old.continuations[topic], new.continuations[topic], strict=True))
        for number, (before, after) in enumerate(pairs):
            part = _parting(before, after)
            is_a_tie = any(margin < 2 * before.noise for margin in before.margins[part : part + 1])
            if before.tokens != after.tokens and (topic == SEEDED or not is_a_tie):
                shared = "".join(before.pieces[:part])[-MOST_SHOWN:]
                where = f"after {_quoted([shared])}" if part else "from the first token"
                yield Shift(
                    topic,
                    number,
                    _quoted(before.pieces[part:]),
                    _quoted(after.pieces[part:]),
                    where,
                )
        for number, (before, after) in enumerate(pairs if topic != SEEDED else ()):
            part = _parting(before, after)
            place, gap = _largest_gap(before.logprobs[:part], after.logprobs[:part])
            if gap > before.noise:
                was, now = (f"{side.logprobs[place]:.5g}" for side in (before, after))
                yield Shift(topic, number, was, now, f"in the log-probability of token {place + 1}")


def _quoted(pieces: list[str]) -> str:
    return json.dumps("".join(pieces)[:MOST_SHOWN], ensure_ascii=False)


def _parting(one: Continuation, other: Continuation) -> int:
    """Count the tokens that two continuations share."""
    pairs = list(zip(one.tokens, other.tokens, strict=False))
    return next((place for place, (x, y) in enumerate(pairs) if x != y), len(pairs))


def _largest_gap(one: list[float], other: list[float]) -> tuple[int, float]:
    gaps = [abs(x - y) for x, y in zip(one, other, strict=False)]
    return max(enumerate(gaps), key=lambda entry: entry[1], default=(0, 0.0))
