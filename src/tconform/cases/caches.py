"""Cases that feed a cache, and operate on it."""

from itertools import pairwise
from typing import Literal

from msgspec.structs import replace

from tconform.cases import architectures
from tconform.cases.draw import Draw, or_for_others, strategy
from tconform.cases.models import tiny_model
from tconform.cases.prompts import Case, Prompt, Rows, padded, plain_prompt, rich_prompt, tokens
from tconform.models.description import Data, Description
from tconform.models.spec import Model

# default: whatever the model makes. trimmed: a dynamic cache that drops what a window has left.
CacheKind = Literal["default", "legacy", "dynamic", "trimmed", "static", "sliding", "sink"]
OperationName = Literal[
    "feed",
    "crop",
    "crop_to",
    "reset",
    "reorder",
    "select",
    "repeat",
    "copy",
    "split",
    "legacy",
    "rebuild",
]
_SHARED: tuple[OperationName, ...] = ("feed", "reorder", "copy", "reset")
_GROWING: tuple[OperationName, ...] = (*_SHARED, "crop", "crop", "select", "repeat", "rebuild")
OPERATIONS: dict[str, tuple[OperationName, ...]] = {
    "dynamic": (*_GROWING, "crop_to", "split", "legacy"),
    "trimmed": (*_GROWING, "crop", "crop"),
    "static": (*_SHARED, "reset", "crop"),
    "sliding": (*_SHARED, "reset", "crop"),
    "sink": ("feed", "reorder", "copy"),
}


class Split(Case, frozen=True, kw_only=True):
    cache: CacheKind
    cuts: tuple[int, ...]
    capacity: int
    keeps_own_cache: bool = False  # feed the same object again, not the one that comes back
    old_keyword: bool = False  # always `past_key_values=`, also where `cache=` exists
    last_without_use_cache: bool = False

    @property
    def pieces(self) -> list[tuple[int, int]]:
        return list(pairwise([0, *self.cuts, self.prompt.length]))

    def situations(self) -> dict[str, bool]:
        later_chunk = any(stop - start > 1 for start, stop in self.pieces[1:])
        fills = self.prompt.length >= self.capacity
        return super().situations() | {"later-chunk": later_chunk, "fills-capacity": fills}


class Operation(Data, frozen=True, kw_only=True):
    name: OperationName
    tokens: Rows = ()  # to feed
    rows: tuple[int, ...] = ()  # to reorder or select
    count: int = 0  # of tokens to crop or to leave, of repeats, or of rows in a split
    with_config: bool = False  # in rebuilding

    def applied_to(self, held: Prompt) -> Prompt:
        """Return the tokens that a cache holds afterwards: the whole model of a cache."""
        match self.name:
            case "feed":
                return held.extended(self.tokens)
            case "crop":
                return held.columns(0, held.length - self.count)
            case "crop_to":
                return held.columns(0, self.count)
            case "reset":
                return held.columns(0, 0)
            case "reorder" | "select":
                return held.rows(self.rows)
            case "repeat":
                return held.repeated(self.count)
            case _:
                return held


class Operations(Case, frozen=True, kw_only=True):
    cache: CacheKind
    capacity: int
    operations: tuple[Operation, ...]
    records_past: bool = False  # asked to keep enough to roll back past a window

    @property
    def steps(self) -> list[tuple[str, Operation]]:
        return [(f"step {n}, {op.name}", op) for n, op in enumerate(self.operations, start=1)]

    @property
    def reach(self) -> int:
        held = self.prompt
        return max(held.length, *((held := op.applied_to(held)).length for op in self.operations))

    def situations(self) -> dict[str, bool]:
        later_chunk = any(op.tokens and len(op.tokens[0]) > 1 for op in self.operations)
        fills = self.reach >= self.capacity
        return super().situations() | {"later-chunk": later_chunk, "fills-capacity": fills}


class Stream(Case, frozen=True, kw_only=True):
    """The prompt's first tokens go in at once and the rest one by one, through a SinkCache."""

    driver: Literal["loop", "generate"]
    prefill: int
    capacity: int
    sinks: int
    gives_positions: bool = True  # in a loop: each token's place within the cache

    def phase(self, seen: int) -> str:
        if seen <= self.capacity:
            return "first fill" if seen == self.capacity else "with room"
        return "steady" if seen >= 2 * self.capacity - self.sinks else "evicting"

    def kept(self, seen: int) -> Prompt:
        """Return the tokens that the cache holds after this many (Xiao et al. 2023)."""
        dropped = max(0, seen - self.capacity)
        rows = [row[: self.sinks] + row[self.sinks + dropped :] for row in self.prompt.tokens]
        return Prompt(tokens=tuple(rows)).columns(0, seen - dropped)


class OverlongStream(Case, frozen=True, kw_only=True):
    """Goes on past a budget that only the plug-in knows, with the prompt's tokens in a cycle."""

    cut: int  # this many tokens go in at once, if they fit
    beyond: int

    def stream(self, budget: int) -> Prompt:
        return self.prompt.only([slot % self.prompt.length for slot in range(budget + self.beyond)])


def _model_for(d: Draw, cache: str) -> Description:
    if cache == "sink":
        return tiny_model(d, window="none", scaled=False, rarity=12)
    return tiny_model(d, window="some layer" if cache in {"sliding", "trimmed"} else "any")


def _cuts(d: Draw, model: Model, length: int) -> tuple[int, ...]:
    cuts = [d.near(model.active_window, 1, length - 1)]
    while len(cuts) < 4 and (cut := cuts[-1] + d.pick((1, 1, 2, 3, 5))) < length:
        cuts.append(cut)
    return tuple(cuts)


def _split_prompt(d: Draw) -> Split:
    model = architectures.blueprint_model(d)
    prompt = architectures.prompt_for(d, model, (None, None, "left"))
    first_real = max(mask.index(1) for mask in prompt.full_mask)
    # Decoding one token at a time is what most people do, and takes other code than a chunk does.
    cuts = _cuts(d, model, prompt.length)
    if d.fixed["pieces"] == "tokens":
        cuts = tuple(range(max(1, prompt.length - d.between(1, 3)), prompt.length))
    cuts = tuple(cut for cut in cuts if cut > first_real)
    return Split(model=model, prompt=prompt, cache="default", cuts=cuts, capacity=prompt.length)


@strategy
@or_for_others(_split_prompt)
def split_prompts(d: Draw) -> Split:
    cache = d.fixed["cache"]
    model = _model_for(d, cache)
    prompt = rich_prompt(
        d, model, ("left", "holes", "right", "holes"), shortest=d.pick((2, 7)), longest=12
    )
    return Split(
        model=model,
        prompt=prompt,
        cache=cache,
        cuts=_cuts(d, model, prompt.length),
        capacity=prompt.length + d.pick((0, 1, 5)),
        keeps_own_cache=cache not in {"default", "legacy"} and d.one_in(2),
        old_keyword=d.one_in(4),
        last_without_use_cache=d.one_in(5),
    )


@strategy
def overflows(d: Draw) -> Split:
    model = tiny_model(d)
    prompt = plain_prompt(d, model, shortest=4)
    capacity = prompt.length - d.between(1, 3)
    cuts = range(d.near(capacity, 1, prompt.length - 1), prompt.length)
    return Split(model=model, prompt=prompt, cache="static", cuts=tuple(cuts), capacity=capacity)


@strategy
def cache_operations(d: Draw) -> Operations:
    cache = d.fixed["cache"]
    model = _model_for(d, cache)
    held = prompt = plain_prompt(d, model, batch=d.pick((2, 3, 1)), longest=7)
    protected = 0  # tokens that no crop may take
    if d.one_in(3):
        held = prompt = padded(d, prompt, "left")
        protected = 1 + max(mask.index(1) for mask in prompt.full_mask)
    operations: list[Operation] = []
    for _ in range(d.between(1, 3)):
        operation = _operation(d, d.pick(OPERATIONS[cache]), held, protected)
        if operation.name != "feed":
            operations.append(operation)
            held = operation.applied_to(held)
        # Cropping a trimmed cache also ends what it can roll back.
        if operation.name == "reset" or (operation.name == "crop" and cache == "trimmed"):
            protected = held.length
        count = d.pick((1, 2, 1, 4))
        operations.append(Operation(name="feed", tokens=tokens(d, model, held.batch, count)))
        held = operations[-1].applied_to(held)

    crops = any(operation.name == "crop" for operation in operations)
    case = Operations(
        model=model, prompt=prompt, cache=cache, capacity=0, operations=tuple(operations)
    )
    spare = 2 if cache == "sink" else d.pick((0, 1, 5))  # eviction has checks of its own
    case = replace(case, capacity=case.reach + spare)
    if crops and cache in {"static", "sliding"} and model.active_window:
        # A cache of fixed size declares that it can be cropped only if its window holds it all.
        return replace(case, model=replace(model, window=max(2, case.capacity + d.between(0, 1))))
    rebuilds = any(operation.name == "rebuild" for operation in operations)  # which ends recording
    return replace(case, records_past=crops and cache == "trimmed" and not rebuilds and d.one_in(2))


def _operation(d: Draw, name: OperationName, held: Prompt, protected: int) -> Operation:
    last_row, croppable = held.batch - 1, held.length - protected
    match name:
        case "crop" | "crop_to" if croppable > 0:
            count = croppable if d.one_in(3) else d.between(1, croppable)
            return Operation(name=name, count=count if name == "crop" else held.length - count)
        case "crop" | "crop_to":
            return Operation(name="feed")
        case "rebuild":
            return Operation(name=name, with_config=d.one_in(2))
        case "reorder" | "select":
            count = held.batch if name == "reorder" else d.between(1, held.batch)
            rows = tuple(last_row - d.between(0, last_row) for _ in range(count))
            return Operation(name=name, rows=rows)
        case "repeat":
            return Operation(name=name, count=2)
        case "split":
            return Operation(name=name, count=d.between(1, held.batch))
        case _:
            return Operation(name=name)


def _stream(d: Draw, *, evicts: bool) -> Stream:
    # With more layers, kept states remember evicted tokens, and no fresh pass equals them.
    model = tiny_model(d, window="none", scaled=False, rarity=12, layers=1 if evicts else 2)
    capacity = d.between(4, 6)
    sinks = d.between(1, capacity - 2)
    # Long enough for every token that was present at the first eviction to have left.
    length = 2 * capacity - sinks + d.between(1, 3) if evicts else capacity
    driver = d.fixed["driver"]
    return Stream(
        model=model,
        prompt=Prompt(tokens=tokens(d, model, d.between(1, 2), length)),
        driver=driver,
        prefill=d.between(1, capacity - (not evicts)),
        capacity=capacity,
        sinks=sinks,
        gives_positions=driver == "generate" or not d.one_in(3),
    )


@strategy
def filling_streams(d: Draw) -> Stream:
    return _stream(d, evicts=False)


@strategy
def evicting_streams(d: Draw) -> Stream:
    return _stream(d, evicts=True)


@strategy
def overlong_streams(d: Draw) -> OverlongStream:
    model = tiny_model(d, window="none", scaled=False, rarity=12)
    prompt = Prompt(tokens=tokens(d, model, d.between(1, 2), 23))
    return OverlongStream(
        model=model, prompt=prompt, cut=d.pick((1, 3, 999)), beyond=d.pick((1, 4, 12))
    )
