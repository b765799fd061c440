"""Things that must change nothing: what a model has been through, and how its calls are spelled."""

from typing import TYPE_CHECKING, Any, TypeVar, get_args

from msgspec.structs import replace

from tconform.models.description import Event, Spelling, Varied

if TYPE_CHECKING:
    from tconform.cases.draw import Draw

T = TypeVar("T")
# These change the weights, so only a check that follows them can draw them.
CHANGES: tuple[Event, ...] = ("grown", "updated")


def events_for(model: Any) -> list[Event]:
    """List the events after which the model must give what it gave before."""
    left_out = [*CHANGES, *["in_training_mode"] * model.is_random_in_training]
    events = [event for event in get_args(Event) if event not in left_out]
    # Few models have experts, so for those that do, their implementations come up more often.
    often = 3 if model.has_experts else 0
    return [event for event in events for _ in range(often if event.endswith("experts") else 1)]


def varied(d: "Draw", case: T) -> T:
    given: Any = case
    model: Any = getattr(case, "model", None)
    if not isinstance(model, Varied) or not getattr(case, "takes_variations", False):
        return case
    past = tuple(d.pick(events_for(model)) for _ in range(d.pick((0, 0, 0, 0, 1, 1, 2))))
    spelling: Spelling | None = d.sometimes(4, *get_args(Spelling))
    result: T = replace(given, model=replace(model, past=past, call_spelling=spelling))
    return result
