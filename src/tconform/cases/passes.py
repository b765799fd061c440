"""Cases that need no cache: single passes, positions, masks and precision."""

from typing import Literal

import torch
from msgspec import to_builtins
from msgspec.structs import replace
from torch import Tensor

from tconform.cases import architectures
from tconform.cases.draw import Draw, or_for_others, strategy
from tconform.cases.models import tiny_model, with_scaling
from tconform.cases.prompts import Case, Prompt, Rows, padded, plain_prompt, rich_prompt, tokens
from tconform.models.description import Description
from tconform.models.families import FAMILIES


class Shift(Case, frozen=True, kw_only=True):
    shifts: tuple[int, ...]  # one for each row

    def situations(self) -> dict[str, bool]:
        return super().situations() | {"positions-past-length": True}


class Calls(Case, frozen=True, kw_only=True):
    earlier_lengths: tuple[int, ...]

    def situations(self) -> dict[str, bool]:
        longest = max(self.earlier_lengths)
        return super().situations() | {
            "after-longer": longest > max(self.prompt.length, self.model.trained_length),
            "fills-trained-length": self.prompt.length >= self.model.trained_length,
        }


class Cut(Case, frozen=True, kw_only=True):
    cut: int
    use_cache: bool | None = None

    def situations(self) -> dict[str, bool]:
        last = self.prompt.positions[0][self.cut - 1] if self.prompt.positions else self.cut - 1
        return super().situations() | {
            "prefix-past-trained-length": last >= self.model.trained_length
        }


class CustomMask(Case, frozen=True, kw_only=True):
    sees: tuple[Rows, ...]  # [row][query][key]
    cached: int = 0  # this many tokens are fed first, causally
    cache: Literal["dynamic", "static"] = "dynamic"

    @property
    def visible(self) -> Tensor:
        return torch.tensor(self.sees, dtype=torch.bool)


class Options(Case, frozen=True, kw_only=True):
    use_cache: bool | None = None
    output_attentions: bool = False
    output_hidden_states: bool = False
    return_dict: bool = True
    logits_to_keep: int | tuple[int, ...] | None = None

    @property
    def options(self) -> dict[str, bool]:
        """Return the options that are not left at their defaults."""
        names = ("use_cache", "output_attentions", "output_hidden_states", "return_dict")
        return {name: value for name, value in to_builtins(self).items() if name in names}


class Precision(Case, frozen=True, kw_only=True):
    # Autocast, a cast of the built model, or else a model built in its dtype.
    narrowed_by: Literal["autocast", "cast", "loading"]
    narrow: str


@strategy
@or_for_others(architectures.unpadded_passes)
def plain_passes(d: Draw) -> Case:
    model = tiny_model(d, scaled=False, rarity=d.pick((8, 2, 3)))
    if d.one_in(4):  # faint activations show a norm's epsilon
        model = replace(model, gains=(("embed", 0.01),))
    if not model.source:  # norms without weights are not plain; the other suites draw them
        model = replace(model, affine_norms=True)
    sliceable = not (model.mlp_bias or model.qkv_bias or model.situations()["own-head-dim"])
    sliceable &= "values" not in d.fixed
    if FAMILIES[model.family].has("slices") and sliceable and d.one_in(4):
        model = replace(model, slices=2, vocab=20)
    return Case(model=model, prompt=replace(plain_prompt(d, model), embeds=d.one_in(4)))


@strategy
@or_for_others(architectures.passes)
def rich_passes(d: Draw) -> Case:
    model = tiny_model(d)
    return Case(model=model, prompt=rich_prompt(d, model))


@strategy
def shifted_passes(d: Draw) -> Shift:
    model = tiny_model(d)
    prompt = plain_prompt(d, model, shortest=2)
    shifts = tuple(d.pick((1, 7, 40)) for _ in prompt.tokens)
    return Shift(model=model, prompt=prompt, shifts=shifts)


@strategy
def overlong_passes(d: Draw) -> Cut:
    model = tiny_model(d, scaled=False, window="none", max_positions=d.between(3, 8))
    prompt = plain_prompt(d, model, shortest=model.max_positions + 1, longest=12)
    return Cut(model=model, prompt=prompt, cut=d.near(model.max_positions, 1, prompt.length - 1))


@strategy
def scaled_passes(d: Draw) -> Cut:
    model = _scaled_model(d)
    switch = model.trained_length if model.trained_length <= 32 else None
    length = d.near(switch, 2, max(13, 4 + (switch or 0)))
    prompt = Prompt(tokens=tokens(d, model, d.between(1, 2), length))
    if d.one_in(2):
        # Far-apart positions make the slow planes count. The mask says that the gaps pack nothing.
        stride = 1 if switch else d.pick((4, 1))
        prompt = replace(prompt, mask=prompt.full_mask).with_positions(d.pick((0, 3)), stride)
    return Cut(model=model, prompt=prompt, cut=d.between(1, length - 1))


@strategy
def repeated_passes(d: Draw) -> Calls:
    model = _scaled_model(d)
    if model.rope and not model.source and model.rope.kind != "longrope" and d.between(0, 3):
        # Spellings and options have their own check; in its plainest form, every release runs this.
        usual = "rope_type" if model.local_theta else "type"
        model = replace(
            model,
            rope=replace(model.rope, spelling=usual),
            theta=FAMILIES[model.family].defaults["theta"],
        )
    if model.max_positions > 40 and not (
        model.source and model.trained_length != model.max_positions
    ):
        model = replace(model, max_positions=d.between(5, 9))
    switch = min(model.trained_length, 40)
    earlier = tuple(d.pick((switch + 6, switch + 1, 2, switch)) for _ in range(d.between(1, 2)))
    prompt = Prompt(tokens=tokens(d, model, 1, d.near(switch, 2, switch + 3)))
    return Calls(model=model, prompt=prompt, earlier_lengths=earlier)


def _scaled_model(d: Draw) -> Description:
    model = tiny_model(d, scaled=False, window="none", rarity=10, layers=d.pick((1, 1, 2)))
    return with_scaling(d, model, d.fixed["scaling"])


def _altered_future(d: Draw) -> Cut:
    case = architectures.passes(d, (None, None, "right"))
    return Cut(model=case.model, prompt=case.prompt, cut=d.between(1, case.prompt.length - 1))


@strategy
@or_for_others(_altered_future)
def altered_futures(d: Draw) -> Cut:
    model = tiny_model(d)
    prompt = rich_prompt(d, model, sides=("right",), shortest=2)
    cut = d.between(1, prompt.length - 1)
    return Cut(model=model, prompt=prompt, cut=cut, use_cache=d.in_turn((None, False)))


@strategy
@or_for_others(lambda d: architectures.passes(d, ("left", "left", "right")))
def padded_passes(d: Draw) -> Case:
    side = d.pick(("left", "right", "left", "both", "holes"))
    model = tiny_model(d, window="none" if side == "holes" else "any")
    prompt = padded(d, plain_prompt(d, model, shortest=2), side)
    if prompt.batch > 1 and d.one_in(5):
        prompt = replace(prompt, mask=(*prompt.full_mask[:-1], (0,) * prompt.length))
    if d.one_in(2 if model.rotary else 4):
        prompt = prompt.with_positions()
    return Case(model=model, prompt=replace(prompt, embeds=d.one_in(5)))


@strategy
def windowed_passes(d: Draw) -> Case:
    model = tiny_model(d, window="every layer", layers=1, scaled=False, rarity=20)
    assert model.window
    prompt = plain_prompt(d, model, batch=1, shortest=model.window + 1, longest=model.window + 4)
    return Case(model=model, prompt=prompt)


@strategy
@or_for_others(lambda d: architectures.passes(d, [None], batch=2))
def batches(d: Draw) -> Case:
    model = tiny_model(d)
    prompt = rich_prompt(d, model, batch=d.between(2, 3))
    if prompt.positions and d.one_in(2):
        apart = tuple(tuple(p + 5 * n for p in row) for n, row in enumerate(prompt.positions))
        prompt = replace(prompt, positions=apart)
    return Case(model=model, prompt=prompt)


@strategy
def custom_masks(d: Draw) -> CustomMask:
    model = tiny_model(d, window="none")
    prompt = replace(plain_prompt(d, model, shortest=2, longest=7), mask=None).with_positions()
    cached = d.between(1, prompt.length - 1) if d.one_in(2) else 0
    looks_ahead, noise, slots = d.one_in(4), d.noise(), range(prompt.length)

    def sees(query: int, key: int) -> int:
        if query < cached or key == query:
            return int(key <= query)
        return int((key < query or looks_ahead) and noise.random() < 0.6)

    return CustomMask(
        model=model,
        prompt=prompt,
        sees=tuple(tuple(tuple(sees(q, k) for k in slots) for q in slots) for _ in prompt.tokens),
        cached=cached,
        cache="static" if cached and d.one_in(3) else "dynamic",
    )


@strategy
def packed_documents(d: Draw) -> Case:
    model = tiny_model(d)
    prompt = replace(plain_prompt(d, model, shortest=3, longest=11), mask=None)
    positions: list[tuple[int, ...]] = []
    for _ in prompt.tokens:
        row: list[int] = []
        while len(row) < prompt.length:
            row += range(d.near(model.active_window, 1, prompt.length - (not positions)))
        positions.append(tuple(row[: prompt.length]))
    return Case(model=model, prompt=replace(prompt, positions=tuple(positions)))


def _plain_options(d: Draw) -> Options:
    case = architectures.passes(d, [None])
    return Options(
        model=case.model,
        prompt=case.prompt,
        use_cache=d.in_turn((None, False)),
        output_attentions=d.in_turn((False, True)),
        output_hidden_states=d.one_in(2),
        # With the router's logits, a tuple begins with their loss.
        return_dict=d.in_turn((True, False)) or "output_router_logits" in case.model.options,
        logits_to_keep=d.in_turn((None, 2, (1, 0))),
    )


@strategy
@or_for_others(_plain_options)
def passes_with_options(d: Draw) -> Options:
    model = tiny_model(d)
    prompt = rich_prompt(d, model, sides=("left",))
    last = prompt.length - 1
    keeps: list[int | tuple[int, ...]] = [1, d.between(1, prompt.length), 0, (last, last // 2, 0)]
    return Options(
        model=model,
        prompt=prompt,
        use_cache=d.pick((None, False, True)),
        output_attentions=d.one_in(2),
        output_hidden_states=d.one_in(2),
        return_dict=not d.one_in(5),
        logits_to_keep=d.sometimes(2, *keeps),
    )


@strategy
def far_positions(d: Draw) -> Precision:
    narrowed_by, narrow = d.fixed["narrowed_by"], d.pick(("bfloat16", "float16"))
    model = tiny_model(
        d,
        layers=1,
        window="none",
        rarity=20,
        max_positions=4096,
        dtype=narrow if narrowed_by == "loading" else "float32",
    )
    if model.rotary and d.one_in(2):
        model = with_scaling(d, model, d.pick(FAMILIES[model.family].scalings), plain=True)
    # bfloat16 counts exactly up to 256 and float16 up to 2048. Old releases take no position
    # beyond the prompt's length, so some prompts really are long.
    if narrow == "bfloat16" and (d.one_in(2) or not model.rotary):
        prompt = Prompt(tokens=tokens(d, model, 1, d.pick((270, 330))))
    else:
        prompt = Prompt(tokens=tokens(d, model, 1, 8)).with_positions(d.pick((2500, 4001)))
    return Precision(model=model, prompt=prompt, narrowed_by=narrowed_by, narrow=narrow)


@strategy
def loud_passes(d: Draw) -> Cut:
    # Scores below -16 overflow float16 when added to its minimum, and so does the square of 256.
    gains = d.pick(((("q_proj", 12.0),), (("q_proj", 12.0),), (("embed_tokens", 400.0),)))
    model = tiny_model(d, rarity=20, gains=gains, dtype=d.fixed["dtype"])
    if gains[0][0] == "embed_tokens" and not model.pre_norm:
        model = replace(model, pre_norm=True)
    if gains[0][0] == "embed_tokens" and model.tied and model.dtype == "float16":
        model = replace(model, skip_final_norm=False)  # or honest logits would overflow too
    prompt = padded(d, plain_prompt(d, model, batch=3, shortest=4), d.pick(("left", "both")))
    return Cut(model=model, prompt=prompt, cut=d.between(1, prompt.length - 1))
