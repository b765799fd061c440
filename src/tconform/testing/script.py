"""Write down, as Python source, what a case does to the subject."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

import torch

LINE_WIDTH = 92


class Named:
    """A value that the script can name."""

    _source: str


@dataclass(frozen=True)
class Refusal:
    """These statements may raise one of these exceptions, with one of these messages."""

    start: int
    stop: int
    kinds: tuple[type[Exception], ...]
    messages: tuple[str, ...]


@dataclass
class Script:
    statements: list[str] = field(default_factory=list)
    helpers: list[Callable[..., Any]] = field(default_factory=list)
    # For each comparison: how many statements come before it, and the lines that make it.
    comparisons: dict[str, tuple[int, str]] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)
    unnamed: list[Callable[[], Any]] = field(default_factory=list)  # weak references to values
    names: Counter[str] = field(default_factory=Counter)

    def new_name(self, stem: str) -> str:
        self.names[stem] += 1
        return stem if self.names[stem] == 1 else f"{stem}{self.names[stem]}"

    def add_comparison(self, name: str, source: str) -> None:
        self.comparisons[name] = (len(self.statements), source)

    def up_to(self, comparison: str) -> str:
        """Return the source that ends at this comparison, or all of it if that was not reached."""
        count, closing = self.comparisons.get(comparison, (len(self.statements), ""))
        lines = self.statements[:count]
        for refusal in reversed(self.refusals):
            if attempt := "\n".join(lines[refusal.start : refusal.stop]):
                kinds = ", ".join(kind.__name__ for kind in refusal.kinds)
                lines[refusal.start : refusal.stop] = [
                    f"try:\n{indent(attempt, '    ')}",
                    f"except ({kinds},) as refusal:",
                    f"    if any(text in str(refusal) for text in {literal([*refusal.messages])}):",
                    "        raise SystemExit(0) from None  # refusing is fine",
                    "    raise",
                ]
        return "\n".join([*lines, "", closing]).strip()


def call_source(function: str, args: Iterable[Any], kwargs: dict[str, Any]) -> str:
    arguments = [*map(literal, args), *(f"{key}={literal(value)}" for key, value in kwargs.items())]
    return _bracketed(f"{function}(", arguments, ")")


def index_source(index: Any) -> str:
    if isinstance(index, tuple):
        return ", ".join(map(index_source, index))
    if isinstance(index, slice):
        ends = [index.start, index.stop, *[index.step] * (index.step is not None)]
        return ":".join("" if end is None else literal(end) for end in ends)
    return literal(index)


def literal(value: Any) -> str:
    match value:
        case Named():
            return value._source
        case torch.Tensor() if not value.is_cpu:
            return f"{literal(value.cpu())}.to(device)"
        case torch.Tensor() if value.is_floating_point():
            return _bracketed("torch.tensor(", [_rounded(value.tolist())], ")")
        case torch.Tensor():
            return _bracketed("torch.tensor(", [literal(value.tolist())], ")")
        case dict():
            return _bracketed("{", [f"{literal(k)}: {literal(v)}" for k, v in value.items()], "}")
        case list():
            return _bracketed("[", [literal(item) for item in value], "]")
        case tuple() if any(isinstance(item, Named | torch.Tensor) for item in value):
            return _bracketed("(", [literal(item) for item in value], ",)")
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case type():
            return f"torch.{value.__name__}" if value.__module__ == "torch" else value.__name__
        case str() if '"' not in value and "'" not in value:
            return repr(value).replace("'", '"')
        case _:
            return repr(value)


def _rounded(values: Any) -> str:
    if isinstance(values, list):
        return _bracketed("[", [_rounded(value) for value in values], "]")
    return repr(round(values, 6)) if math.isfinite(values) else f'float("{values}")'


def _bracketed(opening: str, items: list[str], closing: str) -> str:
    flat = opening + ", ".join(items) + closing
    if len(flat) < LINE_WIDTH - 12 and "\n" not in flat:
        return flat
    per_line = 8 if max(map(len, items), default=0) < 11 else 1
    rows = (", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line))
    return "\n".join([opening, *(indent(f"{row},", "    ") for row in rows), closing])
