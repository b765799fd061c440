"""Find where a sequence of builds turns from one verdict to the other."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

Verdict = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class Judged:
    verdict: Verdict
    reason: str = ""


@dataclass
class Turn:
    answers: dict[int, Judged]  # by position, for each build that was run
    before: int  # the last build that is as the first one
    after: int  # the next build that could be judged; only skipped ones lie between

    @property
    def flips(self) -> int:
        judged = (a.verdict for _, a in sorted(self.answers.items()) if a.verdict != "skip")
        return sum(one != other for one, other in pairwise(judged))


def first_turn(
    count: int, ends: tuple[Judged, Judged], probe: Callable[[int], Judged], width: int
) -> Turn:
    """Probe `width` builds at a time, evenly spaced, until no untried one is left in the gap."""
    turn = Turn({0: ends[0], count - 1: ends[1]}, 0, count - 1)
    with ThreadPoolExecutor(width) as pool:
        while untried := [n for n in range(turn.before, turn.after) if n not in turn.answers]:
            chosen = _spread(untried, width)
            turn.answers |= dict(zip(chosen, pool.map(probe, chosen), strict=True))
            turn.after = min(n for n, a in turn.answers.items() if a.verdict == ends[1].verdict)
            turn.before = max(
                n
                for n, a in turn.answers.items()
                if a.verdict == ends[0].verdict and n < turn.after
            )
    return turn


def _spread(positions: Sequence[int], width: int) -> list[int]:
    return sorted({positions[len(positions) * part // (width + 1)] for part in range(1, width + 1)})
