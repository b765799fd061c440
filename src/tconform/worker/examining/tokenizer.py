"""What a checkpoint's tokenizer and config do."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from transformers.models.auto import modeling_auto

from tconform.results.behaviour import Behaviour
from tconform.running.protocol import Examine
from tconform.worker.examining.arguments import as_source, complaint, stated

OPTIONS = ("add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "padding_side")
DECODING = "clean_up_tokenization_spaces"
# Releases keep these in different forms, so only the model's outputs can speak for them.
NOT_COMPARED = (
    "transformers_version",
    "dtype",
    "torch_dtype",
    "rope_scaling",
    "rope_parameters",
    "layer_types",
)


def load(request: Examine) -> Any:
    options = stated(request, "tokenizer")
    loader = getattr(transformers, options.pop("class", "AutoTokenizer"))
    return loader.from_pretrained(
        request.folder, trust_remote_code=request.trusts_remote_code, **options
    )


def behaviour(request: Examine) -> Behaviour:
    config = transformers.AutoConfig.from_pretrained(
        request.folder, trust_remote_code=request.trusts_remote_code
    )
    tokenizer, chat = load(request), stated(request, "chat")
    has_template = bool(getattr(tokenizer, "chat_template", None))

    def applied(prompt: Any, **options: Any) -> Any:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **options)

    def plain_ids(prompt: Any) -> list[int]:
        return list(tokenizer(_text(prompt))["input_ids"])

    def ids_of(prompt: Any) -> list[int]:
        if isinstance(prompt, str) or not has_template:
            return plain_ids(prompt)
        return list(
            tokenizer(applied(prompt, tokenize=False), add_special_tokens=False)["input_ids"]
        )

    def each(use: Callable[[Any], object]) -> list[str]:
        return [_attempted(use, prompt) for prompt in request.prompts]

    def once(use: Callable[[Any], object]) -> list[str]:
        return [_attempted(use, request.prompts[0])]

    rows = list(map(ids_of, request.prompts))
    texts = list(map(_text, request.prompts))
    exact = {
        "token ids": each(plain_ids),
        "decoded text": each(lambda prompt: tokenizer.decode(plain_ids(prompt))),
        "decoded text without special tokens": each(
            lambda p: tokenizer.decode(plain_ids(p), skip_special_tokens=True)
        ),
        "special tokens": [
            str([getattr(tokenizer, f"{n}_token_id") for n in ("bos", "eos", "pad", "unk")])
        ],
        "padded token ids": once(lambda _: _padded(tokenizer, texts)),
        "what the tokenizer returns": once(
            lambda p: _kind_of(tokenizer(_text(p), return_tensors="pt"))
        ),
    }
    options = {name: getattr(tokenizer, name, None) for name in (*OPTIONS, DECODING)}
    defaults = {"tokenizer": as_source(options), "config": _config_values(config, request.folder)}
    if has_template:
        exact["rendered chats"] = each(lambda prompt: applied(prompt, tokenize=False))
        exact["ids of chats"] = each(lambda prompt: applied(prompt, return_dict=True)["input_ids"])
        kind = exact["what a chat template returns"] = once(
            lambda p: _kind_of(applied(p, return_tensors="pt", **chat))
        )
        defaults["chat"] = as_source({"return_dict": "Tensor" not in kind[0]})
    return Behaviour(is_causal=_is_causal(config), rows=rows, defaults=defaults, exact=exact)


def _text(prompt: Any) -> str:
    return prompt if isinstance(prompt, str) else "\n".join(str(m.get("content")) for m in prompt)


def _attempted(use: Callable[[Any], object], prompt: Any) -> str:
    try:
        value = use(prompt)
    except Exception as problem:  # noqa: BLE001 - coming to raise is a change like any other
        return complaint(problem)
    return value.words if isinstance(value, _Kind) else json.dumps(value, ensure_ascii=False)


class _Kind(NamedTuple):
    """A description, which is shown without quotes."""

    words: str


def _kind_of(value: Any) -> _Kind:
    keys = f" of {', '.join(sorted(value))}" if isinstance(value, Mapping) else ""
    return _Kind(f"a {type(value).__name__}{keys}")


def _padded(tokenizer: Any, texts: list[str]) -> list[Any]:
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # as its users must
    encoded = tokenizer(texts, padding=True)
    return [encoded["input_ids"], encoded.get("attention_mask")]


def _config_values(config: Any, folder: str) -> dict[str, str]:
    """Return what the config holds for the keys of its file, and its other numbers and flags."""
    keys = set(json.loads(Path(folder, "config.json").read_bytes()))
    keys |= {key for key, value in config.to_diff_dict().items() if isinstance(value, int | float)}
    compared = sorted(key for key in keys - {*NOT_COMPARED} if not key.startswith("_"))
    return as_source({key: getattr(config, key, None) for key in compared})


def _is_causal(config: Any) -> bool:
    own = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    if "AutoModelForCausalLM" in getattr(config, "auto_map", {}):
        return True
    has_a_text_part = hasattr(config, "text_config")
    return bool(own) and (has_a_text_part or own in (config.architectures or [own]))
