"""Write a tiny tokenizer's files, and load and change it."""

import copy
import json
import pickle
import string
import tempfile
from pathlib import Path
from typing import Any

import tokenizers
import transformers


def pieces_and_merges(space: str) -> tuple[list[str], list[tuple[str, str]]]:
    """Every prefix of a few words, each made by one merge."""
    words = ["the", "_the", "_cats", "sat", "_Hello", "world", "stop", "__", "...", "12", "'s"]
    prefixes = [w[:n].replace("_", space) for w in words for n in range(2, len(w) + 1)]
    pieces = list(dict.fromkeys(prefixes))
    return pieces, [(piece[:-1], piece[-1]) for piece in pieces]


def tiny_tokenizer(kind: str, prefix: bool = False, **choices: Any) -> Any:
    """A tokenizer of the `tokenizers` library, of the kind that real checkpoints have."""
    models, before, after = tokenizers.models, tokenizers.pre_tokenizers, tokenizers.decoders
    special, letters = (
        ["<unk>", "<s>", "</s>", "<pad>"],
        [*string.ascii_letters, *".,?!'_#<>/12345é"],
    )
    pieces, merges = pieces_and_merges("Ġ" if kind == "byte_level" else "▁")
    if kind == "byte_level":
        vocab = [*special, *sorted(before.ByteLevel.alphabet()), *pieces]
        made = tokenizers.Tokenizer(models.BPE({t: n for n, t in enumerate(vocab)}, merges))
        made.pre_tokenizer, made.decoder = (
            before.ByteLevel(add_prefix_space=prefix),
            after.ByteLevel(),
        )
    elif kind == "byte_fallback":
        vocab = [*special, *(f"<0x{n:02X}>" for n in range(256)), "▁", *letters, *pieces]
        numbered = {token: n for n, token in enumerate(vocab)}
        made = tokenizers.Tokenizer(
            models.BPE(numbered, merges, unk_token="<unk>", byte_fallback=True)
        )
        made.pre_tokenizer = before.Metaspace(
            prepend_scheme="first" if prefix else "never", split=False
        )
        steps = [after.Replace("▁", " "), after.ByteFallback(), after.Fuse()]
        made.decoder = after.Sequence(steps + [after.Strip(" ", 1, 0)] * prefix)
    elif kind == "unigram":
        scored = [
            (token, -1 - n / 64) for n, token in enumerate([*special, "▁", *letters, *pieces])
        ]
        made = tokenizers.Tokenizer(models.Unigram(scored, 0))
        made.pre_tokenizer, made.decoder = before.Metaspace(), after.Metaspace()
    else:
        words = dict.fromkeys(piece.strip("▁") or "▁" for piece in pieces)
        vocab = [
            *dict.fromkeys([*special, *letters, *words, *(f"##{letter}" for letter in letters)])
        ]
        made = tokenizers.Tokenizer(
            models.WordPiece({t: n for n, t in enumerate(vocab)}, unk_token="<unk>")
        )
        made.pre_tokenizer, made.decoder = before.BertPreTokenizer(), after.WordPiece()
    return with_choices(made, special, **choices)


def with_choices(made: Any, special: list[str], **choices: Any) -> Any:
    added = tokenizers.AddedToken
    made.add_special_tokens([*special, "<extra>"])
    made.add_tokens([added("<left>", lstrip=True, rstrip=True), added("word", single_word=True)])
    if "normalizer" in choices:
        made.normalizer = getattr(tokenizers.normalizers, choices["normalizer"])()
    if single := choices.get("template"):
        pair, ids = f"{single} $B:1 </s>:1", [("<s>", 1), ("</s>", 2)]
        made.post_processor = tokenizers.processors.TemplateProcessing(single, pair, ids)
    if "padding" in choices:
        made.enable_padding(pad_id=3, pad_token="<pad>")
    if "truncation" in choices:
        made.enable_truncation(9)
    return made


def loaded_tokenizer(
    made: Any, declared: Any, model_type: Any, stated: Any, layout: str, **passed: Any
) -> Any:
    names = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}
    config: dict[str, Any] = {f"{name}_token": token for name, token in names.items()}
    fields = ("content", "lstrip", "rstrip", "single_word", "normalized", "special")
    added = json.loads(made.to_str())["added_tokens"]
    config["added_tokens_decoder"] = {t["id"]: {key: t[key] for key in fields} for t in added}
    config |= {"tokenizer_class": declared} if declared else {}
    with tempfile.TemporaryDirectory() as folder:
        if "vocab.json" in layout and "ByteLevel" in str(made.decoder):
            made.model.save(folder)
        else:
            made.save(f"{folder}/tokenizer.json")
        if "special_tokens_map" in layout:
            del config["added_tokens_decoder"]
            named = {key: config.pop(key) for key in list(config) if key.endswith("_token")}
            named["eos_token"] = {"content": "</s>", "lstrip": True, "normalized": False}
            Path(folder, "special_tokens_map.json").write_text(json.dumps(named))
        Path(folder, "tokenizer_config.json").write_text(json.dumps(config | stated))
        if model_type:
            Path(folder, "config.json").write_text(json.dumps({"model_type": model_type}))
        return transformers.AutoTokenizer.from_pretrained(folder, **copy.deepcopy(passed))


def changed(tokenizer: Any, change: str, value: Any) -> Any:
    if change == "set":
        setattr(tokenizer, *next(iter(value.items())))
    elif change == "call":
        tokenizer(["the cat sat on </s>", "a"], **value)
    elif value == "saved":
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            return transformers.AutoTokenizer.from_pretrained(folder)
    elif change == "add_special_tokens too":
        (key,) = value
        tokenizer.add_special_tokens({key: ["<first>"]})
        tokenizer.add_special_tokens(copy.deepcopy(value), False)  # which keeps the earlier ones
    elif change == "add_tokens as special":
        tokenizer.add_tokens(list(value), special_tokens=True)
    elif change == "add_tokens with flags":
        tokenizer.add_tokens([tokenizers.AddedToken(**value)])
    elif change == "copy":
        return (
            copy.deepcopy(tokenizer)
            if value == "deepcopy"
            else pickle.loads(pickle.dumps(tokenizer))
        )
    else:
        getattr(tokenizer, change)(copy.deepcopy(value))
    return tokenizer


def as_the_library_does(made: Any, texts: Any, sides: Any, max_length: int, **shape: Any) -> Any:
    """The ids, masks and offsets that `tokenizers` itself gives for a call of this shape."""
    made.no_padding()
    made.no_truncation()
    if shape.get("truncation"):
        made.enable_truncation(max_length, direction=sides.get("truncation_side", "right"))
    if padding := shape.get("padding"):
        length = max_length if padding == "max_length" else None
        side, multiple = sides.get("padding_side", "right"), shape.get("pad_to_multiple_of")
        made.enable_padding(
            direction=side, pad_id=3, pad_token="<pad>", length=length, pad_to_multiple_of=multiple
        )
    rows = made.encode_batch(texts, add_special_tokens=shape.get("add_special_tokens", True))
    return {
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "special_tokens_mask": [row.special_tokens_mask for row in rows],
        "offset_mapping": [row.offsets for row in rows],
    }
