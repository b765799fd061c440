"""Tell whether a known issue can befall one model, however it is used."""

import re
from itertools import product

import msgspec

from tconform import ledger
from tconform.model.description import Model, Rope
from tconform.model.traits import traits
from tconform.selection import Expression

_CHOSEN_IN_USE = {"attention", "dtype", "pad_token", "attention_dropout", "layer_dropout"}
_NEED_A_WINDOW = re.compile(r"(fills|past)-window$|cache:(sliding|trimmed)")


def can_befall(model: Model, title: str, release: str) -> bool:
    """The model settles some of the traits that an entry names. Try the others both ways."""
    fields = {field.name for kind in (Model, Rope) for field in msgspec.structs.fields(kind)}
    settled = (fields - _CHOSEN_IN_USE) | model.situations().keys()
    own = {word for word in traits(model) if word.partition(":")[0] not in _CHOSEN_IN_USE}

    def is_open(word: str) -> bool:
        if _NEED_A_WINDOW.search(word):
            return model.active_window is not None
        return not {word, word.partition(":")[0]} & settled

    def is_possible(case: str) -> bool:
        names = set(re.findall(r"[^\s()]+", case)) - {"and", "or", "not"}
        choices = product(*([(), (word,)] for word in names if is_open(word)))
        expression = Expression(case)
        return any(expression.among(own.union(*chosen)) for chosen in choices)

    entries = (issue for issue in ledger.issues_in(release) if issue.title == title)
    return any(not issue.case or is_possible(issue.case) for issue in entries)
