"""Calls whose arguments are drawn each on its own, with no thought for whether they go together.

No truth is known for most such calls, so builds are compared with each other.
"""

from typing import Any, ClassVar

from msgspec import field
from msgspec.structs import replace

from tconform.cases.draw import Draw, strategy
from tconform.cases.models import tiny_model, with_scaling
from tconform.cases.prompts import Case, Prompt, padded, plain_prompt
from tconform.models.description import Description
from tconform.models.families import FAMILIES

Menu = dict[str, tuple[Any, ...]]
VOCAB = 11

FORWARD: Menu = {
    "mask": ("4D", "4D of booleans", "4D for all rows", "by layer type", "left out"),
    "positions": ("one row", "packed", "gaps", "counted", "packed from 2"),
    "cache": ("dynamic", "trimmed", "static", "default"),
    "cached": (1, 2, 3),
    "labels": ("all", "some", "none"),
    "training": (True,),
    "keyword": ("past_key_values", "by position"),
    "checkpointing": ({}, {"use_reentrant": True}, {"use_reentrant": False}),
}
FORWARD_KEYWORDS: Menu = {
    "use_cache": (False, True, None),
    "output_attentions": (True, False),
    "output_hidden_states": (True, False, [0], [-1], 1),
    "return_dict": (False, True, None),
    "logits_to_keep": (1, 2, 99, {"tensor": [0]}, {"tensor": [[0]]}),
    "is_causal": (False, True),
}
LOSS_KEYWORDS: Menu = {
    "num_items_in_batch": (5, {"tensor": 7}, {"tensor": [3]}, 2.0),
    "ignore_index": (1, -1),
}
FORWARD_CONFIG: Menu = {
    "use_cache": (False,),
    "output_hidden_states": (True,),
    "output_attentions": (True,),
    "return_dict": (False,),
    "is_causal": (False,),
}
CACHE_OPERATIONS: Menu = {
    "feed": (1, 1, 2, 5),
    "crop": (-1, -2, 0, 1, 3, 99, -99),
    "reset": (None,),
    "reorder_cache": ({"tensor": [1, 1]}, {"tensor": [1, 0]}),
    "batch_select_indices": ({"tensor": [1, 0]},),
    "batch_repeat_interleave": (1,),
    "early_initialization": (None,),
    "copy": ("deepcopy", "pickle"),
}


class Call(Case, frozen=True, kw_only=True):
    """In its tables, a key such as "tensor" or "dtype" marks a value that JSON cannot hold."""

    takes_variations: ClassVar[bool] = False

    name: str = ""  # of the class, function or method that it is about
    arguments: dict[str, Any] = field(default_factory=dict)  # passed as they are
    options: dict[str, Any] = field(default_factory=dict)  # choices of the case's own
    config: dict[str, Any] = field(default_factory=dict)  # more keys of the model's config
    steps: tuple[tuple[str, Any], ...] = ()


def any_model(d: Draw, **pinned: Any) -> Description:
    """Draw a model that has few tokens, and now and then RoPE that depends on the length."""
    model = tiny_model(d, vocab=VOCAB, rarity=10, **pinned)
    changing = [kind for kind in FAMILIES[model.family].scalings if kind in {"dynamic", "longrope"}]
    if changing and d.one_in(6):
        model = with_scaling(d, model, d.pick(changing))
    return replace(model, pad_token=d.sometimes(3, 0, 1, VOCAB - 1))


def any_prompt(d: Draw, model: Description, batch: int | None = None) -> Prompt:
    prompt = plain_prompt(d, model, batch=batch, shortest=d.pick((1, 4, 4)), longest=7)
    return padded(d, prompt, d.pick(("left", "left", "right", "holes"))) if d.one_in(2) else prompt


@strategy
def forward_calls(d: Draw) -> Call:
    model, options = any_model(d, layer_dropout=0.0, router_jitter=0.0), d.some(FORWARD, 3)
    arguments = d.some(FORWARD_KEYWORDS, 5) | d.some(
        LOSS_KEYWORDS, 3 if "labels" in options else 30
    )
    if "training" in options:
        model = replace(model, attention_dropout=0.0, residual_dropout=0.0)
    return Call(
        model=model,
        prompt=replace(any_prompt(d, model), embeds=d.one_in(4)),
        arguments=arguments,
        options=options,
        config=d.some(FORWARD_CONFIG, 10),
    )


@strategy
def cache_calls(d: Draw) -> Call:
    model = tiny_model(d)
    names = [d.pick((*CACHE_OPERATIONS, "feed", "feed", "feed", "crop")) for _ in range(6)]
    return Call(
        model=model,
        prompt=plain_prompt(d, model, batch=2, shortest=5),
        name=d.in_turn(("dynamic", "trimmed", "static")),
        options={"capacity": d.pick((30, 8, 4))},
        steps=tuple((name, d.pick(CACHE_OPERATIONS[name])) for name in names),
    )
