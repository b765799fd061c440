"""Cases that follow one model through whatever can happen to it, in any order."""

from tconform.cases import architectures
from tconform.cases.draw import Draw, or_for_others, strategy
from tconform.cases.models import CERTAIN, tiny_model
from tconform.cases.prompts import Case, plain_prompt
from tconform.cases.variations import CHANGES, events_for
from tconform.models.description import Event


class Life(Case, frozen=True, kw_only=True):
    events: tuple[Event, ...]

    def situations(self) -> dict[str, bool]:
        return super().situations() | {f"event:{event}": True for event in self.events}


def _events(d: Draw, case: Case) -> Life:
    options = [*events_for(case.model), *CHANGES, "updated"]
    events = tuple(d.pick(options) for _ in range(d.between(3, 7)))
    return Life(model=case.model, prompt=case.prompt, events=events)


def _plain_life(d: Draw) -> Life:
    model = architectures.blueprint_model(d, plain_loss=True)
    return _events(d, Case(model=model, prompt=architectures.prompt_for(d, model, [None], 1)))


@strategy
@or_for_others(_plain_life)
def lives(d: Draw) -> Life:
    model = tiny_model(d, tied=d.one_in(2), **CERTAIN)
    return _events(d, Case(model=model, prompt=plain_prompt(d, model, shortest=2)))
