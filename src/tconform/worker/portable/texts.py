"""Use a tokenizer, and return what it gives as plain values, by name."""

import copy
import itertools
import json
from typing import Any, Literal

import torch
import transformers

from tconform.worker.portable.tokenizers import changed

TEMPLATE = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for d in documents or [] %}{{ d | tojson(indent=1) }}{% endfor %}{{ own_variable }}"
    "{% for n in range(3) %}{% if n %}{% break %}{% endif %}{{ pad_token }}{% endfor %}\n"
    "{% for m in messages %}\n"
    "  {% set text = m.content if m.content is string else m.content[-1].text %}\n"
    "  {% set text = text | trim if trims else text %}\n"
    "  {% if m.role == 'assistant' %}A: {% generation %}{{ text }}{% endgeneration %}"
    "{{ eos_token }}{% else %}{{ m.role }}: {{ text }}{% endif %}\n\n"
    "{% endfor %}{% if add_generation_prompt %}A:{% endif %}"
)


def plain_values(encoded: Any) -> Any:
    if hasattr(encoded, "items"):
        return {key: plain_values(value) for key, value in encoded.items()}
    if hasattr(encoded, "dtype"):
        return [str(encoded.dtype), plain_values(encoded.tolist())]
    return list(map(plain_values, encoded)) if isinstance(encoded, list) else encoded


def description_of(tokenizer: Any) -> dict[str, Any]:
    names = ("bos", "eos", "pad", "unk")
    return {
        "sizes": [len(tokenizer), tokenizer.vocab_size, len(tokenizer.get_vocab())],
        "named tokens": {
            n: [getattr(tokenizer, f"{n}_token{s}") for s in ("", "_id")] for n in names
        },
        "special tokens": [sorted(tokenizer.all_special_tokens), sorted(tokenizer.all_special_ids)],
        "added tokens": {
            str(n): repr(token) for n, token in tokenizer.added_tokens_decoder.items()
        },
        "sides and limit": [
            tokenizer.padding_side,
            tokenizer.truncation_side,
            min(tokenizer.model_max_length, 999),
        ],
        "room for special tokens": [
            tokenizer.num_special_tokens_to_add(pair) for pair in (False, True)
        ],
    }


def readings_of(tokenizer: Any, texts: Any, **decoding: Any) -> dict[str, Any]:
    """Each text as ids and tokens, and each way back from those."""
    rows = [tokenizer.encode(text) for text in texts]
    tokens, skips = (
        [tokenizer.tokenize(text) for text in texts],
        decoding.get("skip_special_tokens", False),
    )
    return {
        "ids": rows,
        "tokens": tokens,
        "ids of the tokens": list(map(tokenizer.convert_tokens_to_ids, tokens)),
        "tokens of the ids": [tokenizer.convert_ids_to_tokens(row, skips) for row in rows],
        "joined tokens": list(map(tokenizer.convert_tokens_to_string, tokens)),
        "decoded": [tokenizer.decode(row, **decoding) for row in rows],
        "decoded together": tokenizer.batch_decode(rows, **decoding),
        "decoded from a tensor": tokenizer.decode(torch.tensor([3, *rows[0], 2]), **decoding),
        "decoded one by one": [tokenizer.decode(token, **decoding) for token in rows[1]],
        "special places": [
            tokenizer.get_special_tokens_mask(r, already_has_special_tokens=True) for r in rows
        ],
    }


def call_of(tokenizer: Any, texts: Any, form: str, **arguments: Any) -> dict[str, Any]:
    inputs = {
        "batch": {"text": texts},
        "one": {"text": texts[0]},
        "pairs": {"text": texts, "text_pair": texts[::-1]},
        "words": {"text": [f"a {text}".split() for text in texts], "is_split_into_words": True},
        "targets": {"text": texts, "text_target": texts[::-1]},
    }[form]
    encoded = tokenizer(**inputs, **arguments)
    shape = {name: value for name, value in arguments.items() if not name.startswith("return_")}
    return {
        "encoded": plain_values(encoded),
        "words": [encoded.word_ids(0), encoded.sequence_ids(0), encoded.char_to_token(0, 1)],
        "alone": plain_values(
            tokenizer.encode(texts[0], texts[1] if form == "pairs" else None, **shape)
        ),
    }


def call_nearly_alike(tokenizer: Any, texts: Any, change: str, **arguments: Any) -> None:
    """Make a call that differs from this one in a single side or argument."""
    if change.endswith("side"):
        side = getattr(tokenizer, change)
        setattr(tokenizer, change, "left" if side == "right" else "right")
        tokenizer(texts, **arguments)
        setattr(tokenizer, change, side)
    else:
        tokenizer(texts, **arguments | {change: 32 if change == "max_length" else 2})


def padding_of(tokenizer: Any, texts: Any, **arguments: Any) -> dict[str, Any]:
    """Pad rows that were encoded one by one."""
    wanted = {"return_token_type_ids": True, "return_special_tokens_mask": True}
    rows = [dict(tokenizer(f"{text} a", **wanted)) for text in texts]
    names = ("padding", "max_length", "pad_to_multiple_of", "padding_side", "return_attention_mask")
    options = {name: arguments[name] for name in names if name in arguments}
    return {
        "as lists": plain_values(tokenizer.pad(copy.deepcopy(rows), **options)),
        "as tensors": plain_values(tokenizer.pad(rows, return_tensors="pt")),
    }


def collated(tokenizer: Any, texts: Any, name: str, **options: Any) -> dict[str, Any]:
    rows = [{"input_ids": tokenizer.encode(f"a {text}</s>")} for text in texts]
    if "Seq2Seq" in name or "TokenClassification" in name:
        rows = [row | {"labels": row["input_ids"][::-1]} for row in rows]
    options |= {} if "Flattening" in name else {"tokenizer": tokenizer}
    options |= {"mlm": False} if "LanguageModeling" in name else {}
    batch = getattr(transformers, name)(**options)(given := copy.deepcopy(rows))
    return {"batch": plain_values(batch), "the rows are as they were": given == rows}


def weather(city: str, unit: str = "c", days: Any = None) -> float:
    """Say how warm it is.

    Args:
        city: Its name, which may
            take two lines.
        unit: The scale.
        days: How far ahead. (choices: [[1], [2]])
    Returns:
        The temperature.
    """
    return len(city + unit) + len(days or [])


def chat_of(tokenizer: Any, texts: Any, form: str, **arguments: Any) -> dict[str, Any]:
    roles = ("user", "assistant", "user", "assistant")
    contents = [[{"type": "text", "text": t}] if form == "parts" else t for t in [*texts, texts[1]]]
    chat = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=True)]
    chats = [chat, chat[:2]] if form == "batch" else chat
    named = {"default": TEMPLATE, "tool_use": f"With tools: {TEMPLATE}"}
    tokenizer.chat_template = named if form == "named templates" else TEMPLATE
    if kind := arguments.get("tools"):
        weather.__annotations__ = {"city": str, "unit": Literal["c", "f"], "days": list[int] | None}
        arguments["tools"] = [weather if kind == "functions" else {"name": "é<", "b": 1, "a": [2]}]
    if form in {"named templates", "saved template"}:
        tokenizer = changed(tokenizer, "copy", "saved")
    before, masks = json.dumps(chats), arguments.pop("return_assistant_tokens_mask", False)
    apply = tokenizer.apply_chat_template
    return {
        "text": apply(chats, tokenize=False, **arguments),
        "encoded": plain_values(
            apply(chats, return_dict=True, return_assistant_tokens_mask=masks, **arguments)
        ),
        "with the rest left out": plain_values(apply(chats, **arguments)),
        "the chat is as it was": json.dumps(chats) == before,
    }


def dictated(tokenizer: Any, prompt: Any, rows: Any, /, **options: Any) -> list[list[int]]:
    """Make `generate` write these rows after the prompt, and return what it wrote of each."""
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer) + 3, num_hidden_layers=1, **sizes)
    wanted, pad = torch.tensor([row[: min(map(len, rows))] for row in rows]), len(tokenizer) + 1

    def dictate(so_far: Any, scores: Any) -> Any:
        tokens = wanted[:, so_far.shape[1] - len(prompt), None]
        return torch.full_like(scores, -torch.inf).scatter(1, tokens, 0.0)

    ids = torch.tensor([prompt] * len(rows))
    written = transformers.LlamaForCausalLM(config).generate(
        ids,
        attention_mask=torch.ones_like(ids),
        logits_processor=transformers.LogitsProcessorList([dictate]),
        max_new_tokens=wanted.shape[1],
        eos_token_id=pad + 1,
        pad_token_id=pad,
        **options,
    )
    return [[token for token in row if token != pad] for row in written[:, len(prompt) :].tolist()]


def stopped_at(tokenizer: Any, texts: Any, stops: Any) -> dict[str, Any]:
    """How many tokens of each row are written, and how many it takes to end a stop string."""
    prompt, *rows = (
        tokenizer.encode(text, add_special_tokens=False) for text in [f"a{texts[0]}", *texts[1:]]
    )
    rows = [row[: min(map(len, rows))] for row in rows]

    def needed(row: list[int]) -> int:
        so_far = [
            tokenizer.decode(prompt + row[:n], clean_up_tokenization_spaces=False)
            for n in range(len(row) + 1)
        ]
        ends = [
            sum(text.startswith(stop, n) for stop in stops for n in range(len(text)))
            for text in so_far
        ]
        return next((n for n in range(1, len(ends)) if ends[n] > ends[n - 1]), len(row))

    written = dictated(tokenizer, prompt, rows, stop_strings=list(stops), tokenizer=tokenizer)
    return {"written": list(map(len, written)), "needed": list(map(needed, rows))}


def streamed(tokenizer: Any, texts: Any, **options: Any) -> dict[str, Any]:
    prompt, row = (
        tokenizer.encode(text, add_special_tokens=False) for text in (f"a{texts[0]}", texts[1])
    )
    streamer, pieces = transformers.TextIteratorStreamer(tokenizer, timeout=1, **options), []
    for _ in range(2):  # a streamer can be used again
        dictated(tokenizer, prompt, [row], streamer=streamer)
        pieces.append(list(streamer))
    shown = row if options.pop("skip_prompt", False) else prompt + row
    return {
        "pieces": pieces,
        "joined": list(map("".join, pieces)),
        "decoded": [tokenizer.decode(shown, **options)] * 2,
    }


def stops_across_tokens(tokenizer: Any, text: str) -> dict[str, Any]:
    """Try stop strings that reach into each token from the text before it, on every prefix."""
    ids = tokenizer.encode(f"a{text}", add_special_tokens=False)[:12]
    so_far = [
        tokenizer.decode(ids[:n], clean_up_tokenization_spaces=False) for n in range(len(ids) + 1)
    ]
    places = [(len(before), len(after)) for before, after in itertools.pairwise(so_far[1:])]
    stops = {
        so_far[-1][start - 1 : end]
        for start, stop in places
        if stop > start + 1
        for end in (start + 1, stop)
    }
    found, expected = {}, {}
    for stop in sorted(stop for stop in stops if stop and "\ufffd" not in stop)[:5]:
        criterion = transformers.StopStringCriteria(tokenizer, [stop])
        found[stop] = [
            bool(criterion(torch.tensor([ids[:n]]), None)) for n in range(1, len(ids) + 1)
        ]
        ends = [sum(text.startswith(stop, n) for n in range(len(text))) for text in so_far]
        expected[stop] = [ends[n] > ends[n - 1] for n in range(1, len(ends))]
    return {"found": found, "expected": expected}
