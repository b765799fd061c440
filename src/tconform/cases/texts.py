"""Tiny tokenizers, and texts that are hard on them."""

from typing import Any, Literal

from msgspec import field
from msgspec.structs import replace

from tconform.cases.calls import Menu
from tconform.cases.draw import Draw, strategy
from tconform.models.description import Data

Kind = Literal["byte_level", "byte_fallback", "unigram", "wordpiece"]
KINDS: tuple[Kind, ...] = ("byte_level", "byte_fallback", "unigram", "wordpiece")
GENERIC = "PreTrainedTokenizerFast"
# The classes that causal LMs use: for each, a model type that has it and the kind that it expects.
CLASSES: dict[str, tuple[str, Kind]] = {
    "GPT2Tokenizer": ("gpt2", "byte_level"),
    "Qwen2Tokenizer": ("qwen2", "byte_level"),
    "GPTNeoXTokenizer": ("gpt_neox", "byte_level"),
    "CodeGenTokenizer": ("codegen", "byte_level"),
    "CohereTokenizer": ("cohere", "byte_level"),
    "BloomTokenizer": ("bloom", "byte_level"),
    "RobertaTokenizer": ("roberta", "byte_level"),
    "LlamaTokenizer": ("llama", "byte_fallback"),
    "CodeLlamaTokenizer": ("llama", "byte_fallback"),
    "GemmaTokenizer": ("gemma", "byte_fallback"),
    "XGLMTokenizer": ("xglm", "unigram"),
    "XLMRobertaTokenizer": ("xlm-roberta", "unigram"),
    "BertTokenizer": ("bert", "wordpiece"),
}
PIECES = (
    *("the", " the", " cat", " cats", "sat", " Hello", "world", "stop", " it's", " do n't", "A"),
    *(" ", "  ", "\n", "\n\n", "\t", " .", ",", " ?", "!", "...", "12345", " 7", "_", "##s", "▁"),
    *("é", "e\u0301", "ﬁ", "日本", "🙂", "\u00a0", "\u200b", "ß", "İ", "\r\n"),
    *("<s>", "</s>", " </s> ", "<pad>", "<unk>", "<extra>", " <left> ", "word", "<0x41>"),
)

OPTIONS: Menu = {
    "add_bos_token": (True, False),
    "add_eos_token": (True, False),
    "add_prefix_space": (True, False),
    "legacy": (True, False),
    "clean_up_tokenization_spaces": (True, False),
    "padding_side": ("left", "right"),
    "truncation_side": ("left", "right"),
    "model_max_length": (6, 12),
    "split_special_tokens": (True,),
    "additional_special_tokens": (["<extra>", "<new>"],),
    "extra_special_tokens": ({"image_token": "<extra>"},),
    "do_lower_case": (True, False),
    "pad_token": ("</s>", "<new pad>"),
    "model_input_names": (["input_ids", "token_type_ids", "attention_mask"], ["input_ids"]),
}
SETTABLE = ("padding_side", "truncation_side", "model_max_length", "clean_up_tokenization_spaces")
FILE: Menu = {
    "normalizer": ("NFC", "NFKC", "Lowercase"),
    "prefix": (True,),
    "template": ("<s> $A", "$A </s>", "<s> $A </s>"),
    "padding": (True,),
    "truncation": (True,),
}
# Older checkpoints keep some things in files of their own.
LAYOUTS = ("", "", "", "with special_tokens_map.json", "with vocab.json and merges.txt alone")
CHANGES: Menu = {
    "add_tokens": (["cats", " sat"], ["Hello"], ["<s>"], ["日本", "日本"]),
    "add_special_tokens": (
        {"pad_token": "<other pad>"},
        {"eos_token": "stop"},
        {"bos_token": "<extra>"},
        {"additional_special_tokens": ["world", "<new>"]},
        {"extra_special_tokens": ["<first>", "sat"]},
    ),
    "add_special_tokens too": (
        {"additional_special_tokens": ["<more>"]},
        {"extra_special_tokens": ["<more>"]},
    ),
    "add_tokens as special": (["stop"], ["<extra>", "A"]),
    "add_tokens with flags": (
        {"content": "cat", "lstrip": True},
        {"content": "sat", "single_word": True, "rstrip": True},
        {"content": "Hello", "normalized": False},
    ),
    "set": (
        *({"pad_token": "</s>"}, {"pad_token_id": 0}, {"padding_side": "left"}),
        *({"truncation_side": "left"}, {"add_eos_token": True}, {"add_bos_token": False}),
        {"model_max_length": 5},
    ),
    "call": (
        {"padding": "max_length", "max_length": 5, "truncation": True},
        {"split_special_tokens": True},
    ),
    "copy": ("saved", "saved", "deepcopy", "pickle"),
}
SHAPING: Menu = {
    "add_special_tokens": (False,),
    "padding": (True, "max_length"),
    "truncation": (True,),
    "max_length": (4, 7, 16),
    "pad_to_multiple_of": (4,),
}
CALLING: Menu = SHAPING | {
    "truncation": (True, "only_first", "only_second", False),
    "stride": (1,),
    "padding_side": ("left", "right"),
    "return_token_type_ids": (True, False),
    "return_attention_mask": (False,),
    "return_special_tokens_mask": (True,),
    "return_offsets_mapping": (True,),
    "return_overflowing_tokens": (True,),
    "return_length": (True,),
    "return_tensors": ("np", "np", "pt"),
    "split_special_tokens": (True, False),
}
DECODING: Menu = {"skip_special_tokens": (True,), "clean_up_tokenization_spaces": (True, False)}
CHATTING: Menu = SHAPING | {
    "add_generation_prompt": (True,),
    "continue_final_message": (True,),
    "return_assistant_tokens_mask": (True,),
    "documents": ([{"title": "é", "text": "<b>"}],),
    "tools": ("functions", "schemas"),
    "own_variable": ("x",),
    "return_tensors": ("pt",),
}
COLLATORS: dict[str, Menu] = {
    "DataCollatorForLanguageModeling": {"pad_to_multiple_of": (4,)},
    "DataCollatorWithPadding": {"pad_to_multiple_of": (4,)},
    "DataCollatorForSeq2Seq": {"pad_to_multiple_of": (4,), "label_pad_token_id": (-1,)},
    "DataCollatorForTokenClassification": {"pad_to_multiple_of": (4,)},
    "DataCollatorWithFlattening": {
        "return_flash_attn_kwargs": (True,),
        "return_seq_idx": (True,),
        "separator_id": (-1,),
    },
}


class Texts(Data, frozen=True, kw_only=True):
    kind: Kind
    declared: str | None = GENERIC  # its class in tokenizer_config.json
    model_type: str | None = None  # in a config.json beside that
    layout: str = ""
    file: dict[str, Any] = field(default_factory=dict)  # choices for tokenizer.json
    stated: dict[str, Any] = field(default_factory=dict)  # options in tokenizer_config.json
    passed: dict[str, Any] = field(default_factory=dict)  # and as arguments of `from_pretrained`
    changes: tuple[tuple[str, Any], ...] = ()  # what happens to it after loading
    texts: tuple[str, ...]
    arguments: dict[str, Any] = field(default_factory=dict)  # of the call
    decoding: dict[str, Any] = field(default_factory=dict)
    form: str = ""  # of the input
    earlier: tuple[str, ...] = ()  # what an earlier call had otherwise
    stops: tuple[str, ...] = ()

    def situations(self) -> dict[str, bool]:
        options = {f"option:{name}": True for name in self.stated | self.passed | self.file}
        given = {*self.stated, *self.passed}
        is_new = any(name == "set" and value.keys() - given for name, value in self.changes)
        changes = {f"change:{name}": True for name, _ in self.changes}
        return options | changes | {"sets-an-unstated-option": is_new}


def _text(d: Draw, least: int = 0) -> str:
    return "".join(d.pick(PIECES) for _ in range(d.between(least, 7)))


def _generic(d: Draw) -> Texts:
    return Texts(
        kind=d.fixed["kind"], file=d.some(FILE, 3), texts=tuple(_text(d) for _ in range(3))
    )


def _any(d: Draw) -> Texts:
    """Draw a tokenizer of any class, mostly with the kind of file that its class expects."""
    case = _generic(d)
    fitting = [name for name, (_, kind) in CLASSES.items() if kind == case.kind]
    name = d.pick(list(CLASSES)) if d.one_in(6) else d.in_turn([GENERIC, *fitting])
    model_type = CLASSES[name][0] if name in CLASSES else d.pick(("llama", "mistral", "qwen2"))
    forms = [
        (name, model_type),
        (name.removesuffix("Fast") + "Fast", model_type),
        (name, None),
        (None, model_type),
    ]
    declared, beside = d.pick(forms)
    names = [d.pick(list(CHANGES)) for _ in range(d.pick((0, 1, 2, 3, 4)))]
    return replace(
        case,
        declared=declared,
        model_type=beside,
        layout=d.pick(LAYOUTS),
        stated=d.some(OPTIONS, 6),
        passed=d.some(OPTIONS, 12),
        changes=tuple((name, d.pick(CHANGES[name])) for name in names),
    )


@strategy
def generic_texts(d: Draw) -> Texts:
    sides = d.some(dict.fromkeys(("padding_side", "truncation_side"), ("left",)), 2)
    shape = d.some(SHAPING, 2) | {"max_length": d.pick((4, 8, 16))}
    others = ("truncation_side", "padding_side", "max_length", "pad_to_multiple_of", "stride")
    earlier = tuple(d.pick(others) for _ in range(d.between(0, 2)))
    return replace(_generic(d), stated=sides, arguments=shape, earlier=earlier)


@strategy
def changed_texts(d: Draw) -> Texts:
    case = replace(_any(d), declared=GENERIC, model_type=None, layout="")
    settable = {name: OPTIONS[name] for name in SETTABLE}
    changes = tuple(("set", {name: value}) for name, value in d.some(settable, 2).items())
    return replace(
        case,
        stated=case.stated | d.some(settable, d.pick((1, 1, 2))),
        changes=case.changes + changes,
    )


@strategy
def any_texts(d: Draw) -> Texts:
    form = d.pick(("batch", "batch", "one", "pairs", "words", "targets"))
    return replace(_any(d), arguments=d.some(CALLING, 4), decoding=d.some(DECODING, 2), form=form)


@strategy
def chats(d: Draw) -> Texts:
    arguments = d.some(CHATTING, 4) | d.some({"continue_final_message": (True,)}, 6)
    if "continue_final_message" in arguments:
        arguments.pop("add_generation_prompt", None)
    form = d.pick(("one", "one", "batch", "named templates", "saved template", "parts"))
    case = _any(d)
    texts = tuple(d.pick(("", " ")) + text + d.pick(("", " ", "\n")) for text in case.texts)
    return replace(case, texts=texts, arguments=arguments | {"trims": d.one_in(2)}, form=form)


@strategy
def collations(d: Draw) -> Texts:
    name = d.in_turn(list(COLLATORS))
    stated = d.some({key: OPTIONS[key] for key in ("padding_side", "pad_token")}, 2)
    return replace(_generic(d), stated=stated, form=name, arguments=d.some(COLLATORS[name], 2))


@strategy
def streams(d: Draw) -> Texts:
    """Draw a prompt and two continuations, with stop strings that some of them hold."""
    case = _any(d) if d.fixed.get("classes") else _generic(d)
    long_tokens = "".join(d.pick(("...", "  ", " Hello", " cats", "12", "\n\n")) for _ in range(2))
    texts = (_text(d, 1), long_tokens + _text(d, 3) + " sat", _text(d, 4) + " the")
    whole = texts[0] + d.pick(texts[1:])
    starts = [d.between(max(len(texts[0]) - 2, 0), len(whole) - 1) for _ in range(d.between(1, 2))]
    stops = tuple(whole[start : start + d.pick((1, 2, 4, 7))] for start in starts)
    options = d.some({"skip_prompt": (True,), "skip_special_tokens": (True,)}, 2)
    return replace(case, texts=texts, stops=stops, arguments=options)
