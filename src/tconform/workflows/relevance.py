"""Tell which known issues can befall one model, and which features it cannot do without."""

import json
import re
from itertools import product

import msgspec
from msgspec.structs import replace

from tconform.models.config import config_for
from tconform.models.description import Description, Rope
from tconform.models.traits import traits
from tconform.results import ledger
from tconform.results.published import THE_FAMILY
from tconform.support.expression import Expression

_CHOSEN_IN_USE = {"attention", "dtype", "pad_token", "attention_dropout", "layer_dropout"}
_NEED_A_WINDOW = re.compile(r"(fills|past)-window$|cache:(sliding|trimmed)")


def can_befall(model: Description, title: str, release: str) -> bool:
    """The model settles some of the traits that an entry names. Try the others both ways."""
    fields = {field.name for kind in (Description, Rope) for field in msgspec.structs.fields(kind)}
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


def needs(model: Description) -> set[str]:
    """Name the features without which a release refuses the model's file, or misreads it."""
    assert model.source
    file = json.loads(model.source)
    keys = set(config_for(replace(model, source=None))) - _CHOSEN_IN_USE
    if not model.active_window:
        keys.discard("layer_types")
    if "rope_theta" in keys and "rope_theta" not in file:
        keys.add("rope_parameters")
    features = {THE_FAMILY, *(f"option {key}" for key in keys)}
    if rope := model.rope:
        in_old_form = (file.get("rope_scaling") or {}).keys() == {"type", "factor"}
        wanted = {
            "RoPE types by name": not (in_old_form and rope.kind in {"linear", "dynamic"}),
            "YaRN's mscale": bool(rope.mscale),
            "YaRN's truncate": rope.truncate is False,
        }
        features |= {feature for feature, is_needed in wanted.items() if is_needed}
    return features
