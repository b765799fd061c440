"""Cases that load, save and configure a model."""

import json
from typing import Any, ClassVar, Literal

import torch
from msgspec.structs import replace

from tconform.cases import architectures
from tconform.cases.draw import DoesNotApply, Draw, or_for_others, strategy
from tconform.cases.models import tiny_model, with_scaling
from tconform.cases.prompts import Case, Prompt, tokens
from tconform.models.config import config_for
from tconform.models.description import Description
from tconform.models.families import FAMILIES
from tconform.models.spec import Model
from tconform.reference.decoder import IGNORED_LABEL

# Options that change the logits but no weight's shape, so they can be given late.
LATE_OPTIONS = ("rope_scaling", "rope_theta", "rms_norm_eps", "hidden_act", "activation_function")


class Checkpoint(Case, frozen=True, kw_only=True):
    files: Literal["safetensors", "sharded", "pickle"] = "safetensors"
    body_only: bool = False  # saved without the head, as the first OPT checkpoints were
    stale_buffers: bool = False  # holds the RoPE frequencies, as checkpoints before 4.32 did

    @property
    def effective_config(self) -> dict[str, Any]:
        """Return the config without a window that is switched off, which need not be saved."""
        config = config_for(self.model)
        if not self.model.window_enabled:
            config.pop("sliding_window", None)
        return config


class LateOption(Case, frozen=True, kw_only=True):
    option: str
    route: Literal["override", "edit", "attribute", "reuse"]
    earlier: Description | None = (
        None  # if set, the late option is a null that switches off what this has
    )


class SharedFiles(Case, frozen=True, kw_only=True):
    takes_variations: ClassVar[bool] = False

    group: Literal["passes", "arguments"]

    @property
    def calls(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """Return the calls to compare, each as a function of worker/portable/outputs.py."""
        ids, slots = self.prompt.ids, torch.arange(self.prompt.length)
        real = torch.stack([(slots > 1) & (slots != 5) & (slots != 6), slots < 10])
        labels = ids.masked_fill(~(real & real.roll(1, 1)), IGNORED_LABEL)
        if self.group == "passes":
            inner = {"output_hidden_states": True, "output_attentions": True}
            masked = {"input_ids": ids * real, "attention_mask": real.long(), "real": real}
            return {
                "a plain pass": ("outputs_of", {"input_ids": ids, "labels": ids, **inner}),
                "masked rows": ("outputs_of", masked | {"labels": labels}),
                "training": ("gradients_of", {"input_ids": ids, "labels": labels}),
                "other implementations": ("with_other_implementations", masked),
            }
        later = {"position_ids": torch.stack([slots + 3, slots + 30]), "use_cache": False}
        return {
            "later positions": ("outputs_of", {"input_ids": ids, **later}),
            "packed documents": ("kept_apart", {"ids": ids[:1]}),
            "further arguments": ("with_all_it_takes", {"ids": ids}),
            "embeddings, for a tuple": ("tuple_from_embeddings", {"ids": ids}),
            "an empty cache": ("over_own_cache", {"ids": ids, "knows_config": False}),
            "a cache for its config": ("over_own_cache", {"ids": ids, "knows_config": True}),
            "decoding": (
                "decoded_twice",
                {"ids": ids[:, :6], "mask": real[:, :6].long().cummax(1).values},
            ),
        }


class OwnFile(Case, frozen=True, kw_only=True):
    text: str  # the user's config, untouched

    @property
    def sizes(self) -> dict[str, int]:
        config = json.loads(self.text)
        config = config.get("text_config") or config
        names = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
        return {name: config[name] for name in names if config.get(name)}


@strategy
def own_files(d: Draw) -> OwnFile:
    if not d.fixed.get("config"):
        raise DoesNotApply
    prompt = Prompt(tokens=((1,),))
    return OwnFile(model=tiny_model(d), prompt=prompt, text=d.fixed["config"].untouched)


def _configured(d: Draw, *, scaled: bool) -> tuple[Description, Prompt]:
    model = tiny_model(d, scaled=False, rarity=3)
    if scaled and model.rotary:
        model = with_scaling(d, model, d.pick((*FAMILIES[model.family].scalings, "default")))
        if model.rope and not model.source and d.one_in(3):  # as every 5.x release saves it
            model = replace(model, rope=replace(model.rope, spelling="rope_parameters"))
    prompt = Prompt(tokens=tokens(d, model, 1, d.pick((9, 4))))
    return replace(model, pad_token=d.sometimes(3, prompt.tokens[0][0])), prompt


@strategy
def checkpoints(d: Draw) -> Checkpoint:
    model, prompt = _configured(d, scaled=d.one_in(2))
    return Checkpoint(
        model=model,
        prompt=prompt,
        files=d.pick(("safetensors", "sharded", "pickle")),
        body_only=model.tied and d.one_in(3),
        stale_buffers=model.rotary and d.one_in(4),
    )


@strategy
def saved_models(d: Draw) -> Checkpoint:
    model, prompt = _configured(d, scaled=d.one_in(2))
    return Checkpoint(model=model, prompt=prompt, files=d.pick(("safetensors", "sharded")))


def _shared_checkpoint(d: Draw) -> SharedFiles:
    return _with_long_rows(d, architectures.blueprint_model(d, from_checkpoint=True))


@strategy
@or_for_others(_shared_checkpoint)
def shared_checkpoints(d: Draw) -> SharedFiles:
    model, _ = _configured(d, scaled=d.one_in(2))
    # The random numbers of these two cannot be taken out, as those of dropout can.
    return _with_long_rows(
        d, replace(model, attention="eager", layer_dropout=0.0, router_jitter=0.0)
    )


def _with_long_rows(d: Draw, model: Model) -> SharedFiles:
    prompt = Prompt(tokens=tokens(d, model, 2, architectures.LONGEST))
    return SharedFiles(model=model, prompt=prompt, group=d.in_turn(("passes", "arguments")))


@strategy
def configured_models(d: Draw) -> Case:
    model, prompt = _configured(d, scaled=d.one_in(2))
    return Case(model=model, prompt=prompt)


@strategy
def unmodelled_configs(d: Draw) -> Case:
    if not FAMILIES[d.fixed["family"]].unmodelled:
        raise DoesNotApply
    model, prompt = _configured(d, scaled=False)
    return Case(model=model, prompt=prompt)


@strategy
def late_options(d: Draw) -> LateOption:
    model = tiny_model(d, scaled=False, window="none", rarity=20, layers=1, activation="gelu")
    if model.source:
        raise DoesNotApply
    if model.rotary:
        model = replace(model, theta=30.0, norm_eps=0.03)
    if steady := [
        kind for kind in FAMILIES[model.family].scalings if kind in {"linear", "llama3", "yarn"}
    ]:
        model = with_scaling(d, model, d.pick(steady), plain=True)
    prompt, route = Prompt(tokens=tokens(d, model, 1, 8)), d.fixed["route"]
    family = FAMILIES[model.family]
    switches = (
        {"rope_scaling": (replace(model, rope=None), model)}
        if model.rope and route != "edit"
        else {}
    )
    if family.fixed.get("window_enabled") and not family.needs_a_window:
        switches["sliding_window"] = (replace(model, window=None), replace(model, window=3))
    if switches and route != "reuse" and d.one_in(2):
        option = d.pick(list(switches))
        model, earlier = switches[option]
        return LateOption(model=model, prompt=prompt, option=option, route=route, earlier=earlier)
    options = [key for key in LATE_OPTIONS if key in config_for(model)]
    if route == "edit" and model.rotary:  # a file that says theta in two places has no meaning
        options.remove("rope_theta")
    return LateOption(
        model=model, prompt=prompt, option=d.pick(options[:1] * 2 + options), route=route
    )
