"""Draw tiny models."""

import json
from typing import Any, Literal

from msgspec.structs import replace

from tconform.cases.draw import DoesNotApply, Draw
from tconform.models.description import Description, Rope, RopeKind, RopeSpelling
from tconform.models.families import FAMILIES, Family
from tconform.models.reading import read

ATTENTIONS = ("eager", "sdpa")
# Where a check leaves it open. The default is sdpa wherever that exists, so no release is left out.
UNFIXED = ("eager", "default")
# (query heads, key and value heads): plain, grouped and multi-query.
HEADS = ((2, 2), (4, 2), (2, 1), (6, 2), (3, 3), (6, 3))
# With these fields, a model draws no random numbers in training.
CERTAIN: dict[str, Any] = dict.fromkeys(
    ["attention_dropout", "residual_dropout", "layer_dropout", "router_jitter"], 0.0
)
Window = Literal["any", "none", "some layer", "every layer"]


def tiny_model(
    d: Draw, *, window: Window = "any", scaled: bool = True, rarity: int = 6, **pinned: Any
) -> Description:
    """Draw a model of the check's family. Each option leaves its default one time in `rarity`.

    Old releases lack many options, so the suites that are not about them keep them rare.
    """
    if d.fixed.get("family") not in FAMILIES:
        raise ValueError(f"tiny_model needs @each(family=...) with some of {', '.join(FAMILIES)}")
    if d.fixed.get("config"):
        if "values" in d.fixed:
            raise DoesNotApply
        return _users_model(d, window, pinned)
    family = FAMILIES[d.fixed["family"]]
    heads, kv_heads = d.pick(HEADS)
    head_dim = d.pick((4, 8, 6))
    own_head_dim = family.has("head_dim") and d.one_in(2 * rarity)
    fields: dict[str, Any] = family.defaults | {
        "family": d.fixed["family"],
        "attention": d.parameter("attention", UNFIXED),
        "seed": d.between(0, 99),
        "vocab": 19,
        "layers": pinned.get("layers") or d.pick((1, 2, 2, 2, 1, 3)),
        "hidden": heads * (head_dim + 2 * own_head_dim),
        "heads": heads,
        "kv_heads": kv_heads if family.has("kv_heads") else heads,
        "head_dim": head_dim,
        "mlp_width": 14,
    }
    for option in family.options.values():
        if option.draw and d.one_in(2 if "theta" in option.fields else rarity):
            fields |= dict.fromkeys(option.fields, d.pick(option.draw + (None,) * option.nullable))
    if family.has("window"):
        fields |= _window(d, family, fields["layers"], window)
    if fields.get("rotary_share", 1) < 1:  # a whole number of planes, and more than one
        fields |= {"head_dim": 8, "hidden": 8 * heads}
    if family.has("experts"):  # torch's grouped product takes rows of whole 16-byte blocks only
        fields |= {"head_dim": 8, "hidden": 8 * heads * (1 + own_head_dim), "mlp_width": 16}
    if d.fixed.get("values") == "awkward":
        fields |= _awkward(d, family, fields)
    model = Description(**fields | pinned)
    # The scalings that do not change within the lengths that cases reach.
    steady = [kind for kind in family.scalings if kind != "longrope"]
    if scaled and steady and model.planes > 1 and d.one_in(rarity):
        return with_scaling(d, model, d.pick(steady), plain=True)
    return model


def _awkward(d: Draw, family: Family, fields: dict[str, Any]) -> dict[str, Any]:
    """Draw sizes that do not divide, values at their smallest, and whole numbers for fractions."""
    menu: dict[str, tuple[Any, ...]] = {
        "mlp_width": (1, 7) if not family.has("experts") else (4,),
        "window": (2, 1, 2) if 0 < (fields.get("window") or 0) < 7 else (fields.get("window"),),
        "full_layers": (0, fields["layers"], fields["layers"] + 2),
        "theta": (2.0, 10000, 10**9),
        "norm_eps": (1e-12, 1.0),
        "pad_token": (0, 1),
        "active_experts": (1, fields.get("experts")),
    }
    changes = d.some({name: values for name, values in menu.items() if family.has(name)}, 3)
    if family.has("experts") or fields.get("rotary_share", 1) < 1:
        return changes
    heads, kv_heads = d.pick(((1, 1), (5, 5), (5, 1), (6, 1), (4, 2)))
    head_dim = (
        d.pick((10, 4, 10 if "scaling" in d.fixed else 2))
        if family.has("theta")
        else d.pick((3, 5))
    )
    spare = (
        d.pick((0, 0, 0, 0, 1, -1)) if family.has("head_dim") else 0
    )  # so that the heads do not divide it
    sizes = {"heads": heads, "head_dim": head_dim, "hidden": max(heads * head_dim + spare, 2)}
    return changes | sizes | {"kv_heads": kv_heads if family.has("kv_heads") else heads}


def _users_model(d: Draw, window: Window, pinned: dict[str, Any]) -> Description:
    """Return the user's model with new weights, changed only where the check cannot do without."""
    shrunk = d.fixed["config"].shrunk
    model = replace(read(json.loads(shrunk)), source=shrunk)
    if model.rope and "max_positions" in pinned:
        if pinned["max_positions"] < model.max_positions and pinned["max_positions"] < 16:
            raise DoesNotApply
        pinned = pinned | {"max_positions": max(model.max_positions, pinned["max_positions"])}
    if window == "none" and model.active_window:
        pinned = pinned | {"window": 4096}
    if model.layer_types and "layers" in pinned:
        pinned = pinned | {"layer_types": (model.layer_types * 2)[: pinned["layers"]]}
    attention, seed = d.parameter("attention", UNFIXED), d.between(0, 99)
    model = replace(model, attention=attention, seed=seed, **pinned)
    if window.endswith("layer") and (model.active_window or 99) > 16:
        raise DoesNotApply
    return model


def _window(d: Draw, family: Family, layers: int, wanted: Window) -> dict[str, Any]:
    if wanted == "none" or (wanted == "any" and d.one_in(3)):
        switched_off = family.has("window_enabled") and d.one_in(2)
        return {
            "window": 3 if switched_off else d.pick((4096, 4096 if family.needs_a_window else None))
        }
    fields: dict[str, Any] = {"window": d.between(2, 6), "window_enabled": True}
    if wanted != "every layer" and family.has("full_layers"):
        fields["full_layers"] = d.between(0, layers - (wanted == "some layer"))
    if wanted != "every layer" and family.has("layer_types") and layers > 1 and d.one_in(5):
        kinds = ("sliding_attention", "full_attention")  # the other way round from the usual
        fields["layer_types"] = ((kinds if family.has("full_layers") else kinds[::-1]) * layers)[
            :layers
        ]
    return fields


def with_scaling(
    d: Draw, model: Description, kind: RopeKind, *, plain: bool = False
) -> Description:
    """Give the model this RoPE scaling: in its usual form if `plain`, else in any documented."""
    family = FAMILIES[model.family]
    if model.source:
        if "scaling" in d.fixed and kind != (model.rope and model.rope.kind):
            raise DoesNotApply
        return model
    if kind not in {*family.scalings, "default"}:
        raise DoesNotApply
    if model.local_theta and not plain:  # only full layers are scaled, so there must be one
        model = replace(model, window_period=model.layers)
    early = (
        kind in {"linear", "dynamic"} and not model.local_theta
    ) or family.trained_length_at_top
    usual: RopeSpelling = "type" if early else "rope_type"
    spellings: tuple[RopeSpelling, ...] = (
        usual,
        usual,
        "rope_type",
        "type",
        "both",
        "rope_parameters",
    )
    factor = 1.0 if not plain and d.one_in(12) else d.pick((2.0, 4.0, 1.5))
    rope = Rope(kind=kind, spelling=usual if plain else d.pick(spellings), factor=factor)
    limit = model.max_positions
    match kind:
        case "default":
            rope = replace(rope, factor=None)
        case "llama3":
            low, high = d.pick(((1.0, 4.0), (0.5, 2.0), (2.0, 3.0)))
            rope = replace(rope, low_freq_factor=low, high_freq_factor=high)
            rope = replace(rope, original_max_position_embeddings=d.pick((32, 16, 48)))
        case "dynamic" if not plain:
            limit = d.between(5, 9)
        case "yarn" if not plain:
            rope, limit = _yarn(d, rope, factor)
        case "longrope":
            at_top = family.trained_length_at_top or d.one_in(2)
            rope, limit = _longrope(d, rope, factor, model.planes, at_top=at_top)
    if d.fixed.get("values") == "awkward" and rope.original_max_position_embeddings:
        # Nothing ties the factor to the ratio of the two lengths, or to being a fraction.
        limit = rope.original_max_position_embeddings * d.pick((3, 5, 1)) + d.pick((0, 1))
        rope = replace(rope, factor=rope.factor and d.pick((rope.factor, 8, 1.25)))
    return replace(model, rope=rope, max_positions=limit)


def _yarn(d: Draw, rope: Rope, factor: float) -> tuple[Rope, int]:
    limit = trained = d.pick((64, 256, 2048))
    if d.one_in(2):
        rope = replace(rope, original_max_position_embeddings=trained)
        # Qwen2.5's instructions add the block and leave the limit as it was.
        limit = trained if d.one_in(3) else int(trained * factor)
    if d.one_in(4):
        rope = replace(rope, mscale=d.pick((0.7, 1.5)), mscale_all_dim=d.pick((1.0, 0.4, None)))
    return replace(
        rope,
        attention_factor=d.sometimes(4, 1.3, 1.0, 0.8),
        beta_fast=d.sometimes(3, 8.0, 4.0),
        beta_slow=d.sometimes(3, 2.0, 0.25),
        truncate=d.sometimes(5, False, False, True),
    ), limit


def _longrope(d: Draw, rope: Rope, factor: float, planes: int, *, at_top: bool) -> tuple[Rope, int]:
    trained = 2 * d.between(2, 5)
    return replace(
        rope,
        factor=None if at_top and d.one_in(2) else factor,
        original_max_position_embeddings=trained,
        original_at_top=at_top,
        short_factor=tuple(1.25 + plane / 4 for plane in range(planes)),
        long_factor=tuple(2.0 + plane for plane in range(planes)),
        attention_factor=d.sometimes(2, 1.3, 1.0),
    ), int(trained * factor)
