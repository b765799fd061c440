"""Calls that load, save, configure and rework a model, with each choice drawn on its own."""

from typing import Any

from msgspec.structs import replace

from tconform.cases.calls import VOCAB, Call, Menu, any_model, any_prompt
from tconform.cases.draw import Draw, strategy
from tconform.cases.models import CERTAIN, tiny_model
from tconform.cases.prompts import Prompt, tokens
from tconform.cases.settings import COMMON, OCCASIONAL, RARE, SAMPLING
from tconform.models.description import Description

HEADS = ("SequenceClassification", "TokenClassification", "QuestionAnswering")
CLASSES = ("AutoModelForCausalLM",) * 6 + ("AutoModel", *(f"AutoModelFor{head}" for head in HEADS))
DTYPES = ("float32", "bfloat16", "float16")
LABELS: Menu = {
    "num_labels": (1, 2, 3),
    "id2label": ({"0": "no", "1": "yes", "2": "maybe"}, {"0": "score"}),
    "problem_type": ("regression", "single_label_classification", "multi_label_classification"),
}

FILES: Menu = {
    "stored as": (*DTYPES[1:], "float64", "mixed", "one float8_e4m3fn", "one int8", "one float16"),
    "files": ("sharded", "pickle", "sharded pickle"),
    "head": ("absent", "other", "same", "alone"),
    "own class": (True,),
    "generation config": (
        {"max_new_tokens": 3, "eos_token_id": [2, 3]},
        {"do_sample": True, "temperature": 0.5, "own_key": 1},
        {"max_length": 6, "_from_model_config": True},
    ),
}
ODD_FILES: Menu = {
    "body only": (True,),
    "missing": ("norm", "mlp", "embed", "bias", "q_proj"),
    "unexpected": (
        "extra.weight",
        "model.layers.9.mlp.weight",
        "model.layers.extra.weight",
        "0.weight",
        "model.rotary_emb.inv_freq",
    ),
    "mismatched": ("mlp", "embed", "norm"),
    "renamed": (True,),
    "variant": ("fp16",),
    "subfolder": ("inner",),
    "source": ("Path", "state_dict", "state_dict", "config object", "config path"),
    "default dtype": ("float64", "bfloat16"),
}
FILE_CONFIG: Menu = {
    "torch_dtype": DTYPES,
    "dtype": DTYPES,
    "use_cache": (False,),
    "eos_token_id": (2, [2, 3]),
    "max_length": (7,),
    "do_sample": (True,),
    "own_key": ("x", None),
    "id2label": LABELS["id2label"],
    "attn_implementation": ("eager",),
    "gradient_checkpointing": (True,),
    "transformers_weights": ("model.safetensors",),
    "architectures": (["Other"],),
}
DTYPE_ARGUMENTS = (
    "auto",
    "auto",
    None,
    "bfloat16",
    {"": "float16"},
    *({"dtype": name} for name in DTYPES),
)
LOADING: Menu = {
    "attn_implementation": ("eager", "sdpa", None),
    "use_safetensors": (True, False),
    "weights_only": (False,),
    "disable_mmap": (True,),
    "return_dict": (False,),
    "output_attentions": (True,),
    "low_cpu_mem_usage": (False,),
    "tie_word_embeddings": (True, False),
    "vocab_size": (VOCAB + 2,),
    "num_hidden_layers": (1,),
    "use_cache": (False, True),
    "output_hidden_states": (True,),
    "pad_token_id": (0, 2),
    "max_new_tokens": (2,),
    "num_labels": (1, 3),
    "generation_config": ({"max_new_tokens": 4},),
}
SAVING: Menu = {
    "max_shard_size": ("2KB", 1000, 1),
    "variant": ("small",),
    "safe_serialization": (True,),
    "state_dict": (True,),
    "over an earlier save": ("sharded", "whole"),
    "cast first": ("bfloat16", "float32"),
    "untied first": (True,),
    "laid out": ("by columns", "in one buffer"),
}

CONFIG_KEYS: Menu = LABELS | {
    "label2id": ({"no": 0, "yes": 1, "maybe": 2},),
    "torch_dtype": ("bfloat16", {"dtype": "float16"}, None),
    "dtype": ("float32", {"dtype": "bfloat16"}, None),
    "output_attentions": (True,),
    "output_hidden_states": (True,),
    "return_dict": (False,),
    "use_cache": (False,),
    "tie_word_embeddings": (True, False),
    "attn_implementation": ("eager", "sdpa"),
    "eos_token_id": (0, [2, 3], None, VOCAB + 9),
    "pad_token_id": (0, -1, None),
    "bos_token_id": (0, None),
    "attention_dropout": (0, 0.25),
    "initializer_range": (0.5,),
    "head_dim": (None, 4),
    "num_key_value_heads": (None, 1),
    "sliding_window": (None, 3),
    "use_sliding_window": (True, False),
    "max_window_layers": (0, 1),
    "partial_rotary_factor": (1.0, 1, 0.5),
    "rope_theta": (50, 50.0),
    "rope_scaling": (None,),
    "own_key": (
        None,
        "é",
        [1, 2],
        {"nested": {"a": 1}},
        {"dict": {"dtype": {"dtype": "float16"}}},
        {"float": "inf"},
        {"float": "-inf"},
        {"float": "nan"},
        0,
        {"tuple": [1, [2]]},
        {"dtype": "float16"},
    ),
    "layer_types": (None, ["full_attention"], ["sliding_attention", "full_attention"]),
    "max_length": (9,),
    "architectures": (["Other"],),
    "name_or_path": ("somewhere",),
}
ROPE_KEYS: Menu = {
    "rope_theta": (30, 200.0),
    "original_max_position_embeddings": (4, 16, 100),
    "attention_factor": (1.5, 1, None),
    "beta_fast": (4, None),
    "beta_slow": (2, None),
    "mscale": (0.7, 1, None),
    "mscale_all_dim": (1.3, 0),
    "truncate": (False,),
    "partial_rotary_factor": (1.0, 0.5),
    "own_key": (1,),
}
ACTIVATIONS = (
    *("gelu_fast", "gelu_new", "gelu_python", "gelu_10", "gelu_accurate", "gelu_pytorch_tanh"),
    *("gelu_python_tanh", "quick_gelu", "laplace", "leaky_relu", "linear", "mish", "relu2"),
    *("relu6", "sigmoid", "swish", "tanh", "hardswish"),
)
# Other releases keep these keys in other places, so only the logits can speak for them.
KEPT_ELSEWHERE = ("rope", "partial", "attn")
CONFIG_ROUTES = (
    "keywords",
    "from_dict",
    "file",
    "overrides",
    "update",
    "attributes",
    "text",
    "subclass",
)
CONFIG_TRIPS = (
    "saved",
    "dict",
    "json",
    "deepcopy",
    "pickle",
    "overridden",
    "restated",
    "named file",
    "with the unused",
)
SETTINGS = (
    COMMON
    | OCCASIONAL
    | RARE
    | SAMPLING
    | {
        "do_sample": (True, False),
        "num_beams": (1, 2),
        "own_key": (1, None, {"dtype": "float16"}, {"tuple": [1, 2]}),
        "compile_config": ({"fullgraph": False},),
        "num_assistant_tokens": (2,),
        "cache_config": ({"nbits": 4},),
        "prompt_lookup_num_tokens": (3,),
        "stop_strings": ("a", ["a", "b"]),
    }
)

# The functions of worker/portable/methods.py, each with the arguments that it may be given.
METHODS: dict[str, Menu] = {
    "resizing": {
        "new_num_tokens": (VOCAB + 3, VOCAB - 2, VOCAB, VOCAB + 30),
        "pad_to_multiple_of": (4, VOCAB),
        "mean_resizing": (False,),
        "frozen": (True,),
        "dtype": ("bfloat16",),
    },
    "swapping_parts": {"part": ("output_embeddings", "decoder"), "then_tie": (True,)},
    "describing": {"frozen": (True,), "dtype": ("bfloat16", "float64")},
    "starting_anew": {
        "dtype": ("bfloat16", None),
        "stated_in": ("config", "text", "torch_dtype"),
        "again": (True,),
        "on": ("meta",),
    },
    "sharing_a_config": {"first": ("sdpa", None), "second": ("eager", None)},
    "own_attention": {"switched": (True,), "masked": (True,)},
    "failing": {"in_loading": (True,)},
    "own_loss": {"by": ("loss_type",)},
    "checkpointing": {"reentrant": (True, False), "frozen": (True,), "then_off": (True,)},
    "serialising": {"after": ("hidden states", "generate"), "by": ("pickle", "torch.save")},
    "handling_outputs": {
        "with_labels": (True,),
        "by": ("pickle", "deepcopy", "pytree", "from a dict"),
    },
    "extending": {
        "biased": (True,),
        "extra": ("empty", "shared", "view", "integers", "Parameter"),
        "declared": (
            "_keep_in_fp32_modules_strict",
            "_keep_in_fp32_modules",
            "_keys_to_ignore_on_save",
        ),
        "registered": (True,),
    },
    "narrowing": {"dtype": ("float16", "float64"), "by": ("autocast",)},
}


class Loading(Call, frozen=True, kw_only=True):
    def situations(self) -> dict[str, bool]:
        odd = [self.arguments, self.options["saving"], self.options.keys() & {*ODD_FILES, "head"}]
        return super().situations() | {"unusual-loading": any(odd) or self.name != CLASSES[0]}


def _row(d: Draw, model: Description) -> Prompt:
    return Prompt(tokens=tokens(d, model, 1, 9))


@strategy
def loadings(d: Draw) -> Call:
    model = tiny_model(d, vocab=VOCAB, rarity=12, tied=d.one_in(2))
    arguments = d.some(LOADING, 14)
    if d.one_in(2):
        arguments[d.pick(("dtype", "torch_dtype"))] = d.pick(DTYPE_ARGUMENTS)
    options = d.some(FILES, 3) | d.some(ODD_FILES, 8)
    if options.get("source") in {"state_dict", "config object"} and d.one_in(2):
        options["config's dtype"] = "bfloat16"  # as text, which is how saving leaves it
    if "mismatched" in options or "vocab_size" in arguments:
        arguments["ignore_mismatched_sizes"] = not d.one_in(6)
    name = d.in_turn(CLASSES)
    if name != CLASSES[0] and d.one_in(2):  # as when a head is put on a base model
        options["body only"] = True
    return Loading(
        model=model,
        prompt=_row(d, model),
        name=name,
        arguments=arguments,
        options=options | {"saving": d.some(SAVING, 5)},
        config=d.some(FILE_CONFIG, 7),
    )


@strategy
def configurings(d: Draw) -> Call:
    model = tiny_model(d, vocab=VOCAB, scaled=False, rarity=20)
    model = replace(model, max_positions=d.pick((64, 8 if model.rotary else 9)))
    keys = d.some(CONFIG_KEYS, 9)
    if d.one_in(2):
        keys["hidden_act" if model.rotary else "activation_function"] = d.pick(ACTIVATIONS)
    if model.rotary and d.one_in(2):
        keys[d.pick(("rope_scaling", "rope_parameters"))] = _any_rope(d, model)
        keys |= d.some({"rope_theta": (50.0,), "original_max_position_embeddings": (6,)}, 3)
    steps = [(d.pick(CONFIG_TRIPS), None) for _ in range(d.between(0, 2))]
    route = d.in_turn(CONFIG_ROUTES)
    return Call(model=model, prompt=_row(d, model), name=route, config=keys, steps=tuple(steps))


def _any_rope(d: Draw, model: Description) -> dict[str, Any]:
    kind = d.pick(("yarn", "linear", "dynamic", "llama3", "longrope", "default", "proportional"))
    block: dict[str, Any] = {d.pick(("rope_type", "rope_type", "type")): kind}
    if not d.one_in(6):
        block["factor"] = d.pick((2.0, 4, 1.0, 1.5, None))
    if kind == "llama3":
        block |= {"low_freq_factor": d.pick((1.0, 1)), "high_freq_factor": d.pick((4.0, 4))}
    if kind == "longrope":
        block |= {
            "short_factor": [d.pick((1.5, 1))] * model.planes,
            "long_factor": [3.0] * model.planes,
        }
    return block | d.some(ROPE_KEYS, 4)


@strategy
def generation_configs(d: Draw) -> Call:
    model = tiny_model(d, rarity=50)
    return Call(
        model=model,
        prompt=_row(d, model),
        name=d.in_turn(("keywords", "from_dict", "file", "overrides", "update", "model config")),
        arguments={k: v for k, v in d.some(SETTINGS, 8).items() if "tensor" not in str(v)},
        steps=tuple((d.pick(CONFIG_TRIPS), None) for _ in range(d.between(0, 2))),
    )


@strategy
def lone_settings(d: Draw) -> Call:
    model, menu = (
        tiny_model(d, rarity=50),
        SETTINGS if d.fixed["of"] == "generation" else CONFIG_KEYS,
    )
    pairs = ((key, value) for key, values in menu.items() for value in values)
    steps = {
        repr(p): p for p in pairs if "tensor" not in repr(p) and not p[0].startswith(KEPT_ELSEWHERE)
    }
    return Call(model=model, prompt=_row(d, model), name=d.fixed["of"], steps=tuple(steps.values()))


@strategy
def method_calls(d: Draw) -> Call:
    name, model = (
        d.in_turn([*METHODS, "resizing", "resizing", "extending"]),
        any_model(d, tied=d.one_in(2), **CERTAIN),
    )
    return Call(
        model=model,
        prompt=_row(d, model),
        name=name,
        arguments=d.some(METHODS[name], 2),
        options={
            "class": d.pick(CLASSES),
            "then": d.pick(("post_init", "init_weights", "tie_weights", "saving")),
        },
    )


@strategy
def head_calls(d: Draw) -> Call:
    model = replace(tiny_model(d), pad_token=d.pick((0, 0, 0, 1, None)))
    config = d.some({key: LABELS[key] for key in ("num_labels", "problem_type")}, 2)
    config |= d.some({"classifier_dropout": (0.5, 0.0)}, 6)
    if config.get("num_labels") == 1:  # which means regression
        config.pop("problem_type", None)
    return Call(
        model=model,
        prompt=replace(any_prompt(d, model), embeds=d.one_in(5)),
        name=d.in_turn(HEADS),
        arguments=d.some(
            {"return_dict": (False,), "num_items_in_batch": (5,), "use_cache": (False,)}, 6
        ),
        options={
            "labels": d.pick(
                ("classes", "classes", "int32", "column", "numbers", "numbers", "ignored")
            )
        },
        config=config,
    )
