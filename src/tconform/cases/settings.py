"""Calls of `generate` and of its processors, with each setting drawn on its own."""

from typing import Any

from msgspec import field
from msgspec.structs import replace

from tconform.cases.calls import VOCAB, Call, Menu, any_model, any_prompt
from tconform.cases.draw import Draw, strategy

KINDS_OF_SCORES = ("finite", "some banned", "one left", "not finite", "wide", "tied")
SCORED = 44  # tokens in a processor's scores, of which one kind of watermark needs 40
TOKENS = (0, 3, [3], [5, 2], [0, 7], [1, 2, 3, 4])
STOPS = (*TOKENS, {"tensor": [4, 6]}, {"tensor": 2})
PHRASES = ([[3]], [[0]], [[2], [4, 5]], [[1, 1], [2, 3, 4], [7, 0]], [[5], [2]])
BIASES = (
    [[[3], 2.0]],
    [[[0], 1.5], [[2, 4], -3.0]],
    [[[5], 3.0], [[5, 5], -2.0], [[1, 2, 3], 4.0]],
)
BIASES_BY_TUPLE = ({"by tuple": BIASES[1]}, {"by tuple": BIASES[2]})

SAMPLING: Menu = {
    "temperature": (0.5, 1.0, 2.0, 1),
    "top_k": (0, 1, 3, 99, None),
    "top_p": (0.0, 0.6, 1.0),
    "min_p": (0.0, 0.3, 1.0),
    "top_h": (0.5, 1.0),
    "typical_p": (0.5, 1.0),
    "epsilon_cutoff": (0.1, 0.9),
    "eta_cutoff": (0.1, 0.9),
    "num_return_sequences": (2,),
}
BEAMS: Menu = {
    "length_penalty": (0.0, 2.0, -1.0, 0.5),
    "early_stopping": (True, "never"),
    "num_return_sequences": (2,),
}
DRAFTING: Menu = {
    "num_assistant_tokens": (1, 3),
    "num_assistant_tokens_schedule": ("heuristic", "heuristic_transient"),
    "assistant_confidence_threshold": (0.0, 0.2, None),
}
# Each mode: the settings that make it, and those that only matter in it.
MODES: dict[str, tuple[Menu, Menu]] = {
    "greedy": ({}, {}),
    "sample": ({"do_sample": (True,)}, SAMPLING),
    "beam": ({"num_beams": (2, 3, 4)}, BEAMS),
    # Long enough for some rows to be done while others go on.
    "long_beam": (
        {
            "num_beams": (2, 3),
            "max_new_tokens": (14, 20),
            "eos_token_id": (3, [5, 2]),
            "length_penalty": (2.0, 1.0, 3.0),
        },
        {"early_stopping": (True, "never"), "num_return_sequences": (2,)},
    ),
    "beam_sample": ({"num_beams": (2, 3), "do_sample": (True,)}, BEAMS | SAMPLING),
    "assisted": ({}, DRAFTING),
    "assisted_sample": (
        {"do_sample": (True,)},
        DRAFTING | SAMPLING | {"num_return_sequences": (1,), "assistant_ensemble_weight": (0.5,)},
    ),
    "lookup": (
        {"prompt_lookup_num_tokens": (1, 3, 10)},
        {"max_matching_ngram_size": (1, 3), "do_sample": (False, False, True)},
    ),
    "early_exit": ({"assistant_early_exit": (1,)}, DRAFTING),
    "chunked": ({"prefill_chunk_size": (1, 2, 3, 99)}, {"num_beams": (2,)}),
    "guided": ({"guidance_scale": (1.5, 0.5, 3)}, {"num_beams": (2,), "do_sample": (True,)}),
}
COMMON: Menu = {
    "max_new_tokens": (1, 3, 5, 8),
    "eos_token_id": STOPS,
    "pad_token_id": (0, 0, VOCAB - 1, 3),
    "return_dict_in_generate": (True,),
    "output_scores": (True,),
}
OCCASIONAL: Menu = {
    "max_length": (8, 12, None),
    "min_length": (0, 6, 10),
    "min_new_tokens": (0, 2, 4),
    "use_cache": (False, False, None),
    "cache_implementation": ("static", "static", "dynamic", "sliding_window"),
    "repetition_penalty": (1.8, 0.5, 1.0),
    "no_repeat_ngram_size": (1, 2, 3),
    "sequence_bias": BIASES + BIASES_BY_TUPLE,
    "output_logits": (True,),
    "output_hidden_states": (True,),
    "output_attentions": (True,),
}
RARE: Menu = {
    "max_cache_len": (24,),
    "encoder_repetition_penalty": (1.6,),
    "encoder_no_repeat_ngram_size": (1, 2),
    "bad_words_ids": PHRASES,
    "suppress_tokens": ([0], [2, 3], [], [VOCAB + 5]),
    "begin_suppress_tokens": ([0], [2, 3, 4]),
    "forced_bos_token_id": (0, 4),
    "forced_eos_token_id": (0, 3, [5, 2]),
    "bos_token_id": (0, 1),
    "exponential_decay_length_penalty": ([0, 1.5], {"tuple": [2, 3.0]}),
    "renormalize_logits": (True,),
    "remove_invalid_values": (True,),
    "watermarking_config": ({"bias": 3.0}, {"bias": 1.0, "context_width": 2}),
    "max_time": (1000.0,),
    "temperature": (0.5,),
    "logits_to_keep": (0, 1),
}
OPTIONS: Menu = {
    "given": ("inputs", "embeddings", "ids and embeddings", "nothing", "ids and no mask"),
    "positions": (0, 2),
    "cache": ("dynamic", "trimmed", "static"),
    "processor": ("own", "temperature", "prefix", "in a plain list"),
    "criterion": ("length", "by row"),
    "streamer": (True,),
    "afterwards": ("again", "longer", "continued", "continued"),
}
# For each class: the arguments that it needs, and those that it may be given.
KEEPING: Menu = {"min_tokens_to_keep": (1, 2, 4, 99), "filter_value": (-50.0,)}
PROMPTS = ({"tensor": [[1, 2, 3, 2]]}, {"tensor": [[0, 4, 4], [5, 1, 4]]})
PROCESSORS: dict[str, tuple[Menu, Menu]] = {
    "MinLengthLogitsProcessor": ({"min_length": (0, 3, 5), "eos_token_id": STOPS}, {}),
    "MinNewTokensLengthLogitsProcessor": (
        {"prompt_length_to_skip": (0, 2), "min_new_tokens": (0, 2, 3), "eos_token_id": STOPS},
        {},
    ),
    "TemperatureLogitsWarper": ({"temperature": (0.5, 1e-4)}, {}),
    "RepetitionPenaltyLogitsProcessor": (
        {"penalty": (2.0, 0.5)},
        {"prompt_ignore_length": (0, 2, 99)},
    ),
    "EncoderRepetitionPenaltyLogitsProcessor": (
        {"penalty": (2.0, 0.5), "encoder_input_ids": PROMPTS},
        {},
    ),
    "TopPLogitsWarper": ({"top_p": (0.0, 0.5, 0.75, 0.7, 1.0)}, KEEPING),
    "TopKLogitsWarper": ({"top_k": (1, 3, 99)}, KEEPING),
    "TopHLogitsWarper": ({"top_h": (0.1, 0.6, 1.0)}, {}),
    "MinPLogitsWarper": ({"min_p": (0.0, 0.4, 0.99)}, KEEPING),
    "TypicalLogitsWarper": ({"mass": (0.01, 0.6, 0.999, 0.99999999)}, KEEPING),
    "EpsilonLogitsWarper": ({"epsilon": (0.05, 0.9)}, KEEPING),
    "EtaLogitsWarper": ({"epsilon": (0.05, 0.9)}, KEEPING),
    "NoRepeatNGramLogitsProcessor": ({"ngram_size": (1, 2, 3, 9)}, {}),
    "EncoderNoRepeatNGramLogitsProcessor": (
        {"encoder_ngram_size": (1, 2, 3), "encoder_input_ids": PROMPTS},
        {},
    ),
    "SequenceBiasLogitsProcessor": ({"sequence_bias": BIASES + BIASES_BY_TUPLE}, {}),
    "NoBadWordsLogitsProcessor": ({"bad_words_ids": PHRASES}, {"eos_token_id": STOPS}),
    "ForcedBOSTokenLogitsProcessor": ({"bos_token_id": (0, 4)}, {}),
    "ForcedEOSTokenLogitsProcessor": ({"max_length": (2, 4, 5), "eos_token_id": STOPS}, {}),
    "InfNanRemoveLogitsProcessor": ({}, {}),
    "LogitNormalization": ({}, {}),
    "ExponentialDecayLengthPenalty": (
        {
            "exponential_decay_length_penalty": ([0, 1.5], [2, 0.5]),
            "eos_token_id": STOPS,
            "input_ids_seq_length": (0, 1),
        },
        {},
    ),
    "SuppressTokensLogitsProcessor": ({"suppress_tokens": ([0], [2, 3], [], [99])}, {}),
    "SuppressTokensAtBeginLogitsProcessor": (
        {"begin_suppress_tokens": ([0], [2, 3], [99]), "begin_index": (1, 3)},
        {},
    ),
    "WatermarkLogitsProcessor": (
        {"vocab_size": (SCORED,), "device": ("cpu",)},
        {"seeding_scheme": ("selfhash",), "context_width": (2, 4), "greenlist_ratio": (0.5,)},
    ),
    "MaxLengthCriteria": ({"max_length": (1, 3, 4)}, {"max_position_embeddings": (3,)}),
    "EosTokenCriteria": ({"eos_token_id": STOPS}, {}),
}


class Decoding(Call, frozen=True, kw_only=True):
    """Its `arguments` are keywords of `generate`."""

    passed: dict[str, Any] | None = None  # the settings of a `GenerationConfig` that is passed
    own: dict[str, Any] = field(default_factory=dict)  # those of the model's
    drafts: dict[str, Any] | None = None  # and those of an assistant's

    @property
    def samples(self) -> bool:
        sources = (self.arguments, self.passed or {}, self.own)
        return any(source.get("do_sample") for source in sources)


@strategy
def decodings(d: Draw) -> Decoding:
    mode = d.fixed["mode"]
    guesses = mode.startswith(("assisted", "lookup", "early"))
    model = any_model(d, **{"layers": 2} if mode == "early_exit" else {})
    prompt = any_prompt(d, model, batch=1 if guesses else 4 if mode == "long_beam" else None)
    if mode == "lookup":
        prompt = prompt.extended([prompt.tokens[0][-2:]] * prompt.batch)
    needed, optional = MODES[mode]
    settings = {name: d.pick(values) for name, values in COMMON.items() if not d.one_in(5)}
    settings |= d.some(OCCASIONAL, 6) | d.some(RARE, 12) | d.some(optional, 3) | d.some(needed, 1)

    # Mostly one source has all the settings, and sometimes they are spread out or in conflict.
    keywords, passed, own = sources = [dict[str, Any]() for _ in range(3)]
    usual, is_spread = d.pick((keywords, keywords, passed, own)), d.one_in(3)
    for name, value in settings.items():
        source = d.pick(sources) if is_spread else usual
        (keywords if name == "logits_to_keep" else source)[name] = value
    if d.one_in(4):
        own |= d.some(COMMON | OCCASIONAL | optional, 5)
    options = d.some(OPTIONS, 6)
    if "cache" in options:
        options["cached"] = d.between(0, prompt.length - 1)
        options["only new tokens"] = d.one_in(4)
    if mode == "guided":
        options["negative prompt"] = d.sometimes(2, "plain", "padded")
    drafts = d.some(DRAFTING, 2) | d.some(COMMON | OCCASIONAL, 12) if "assisted" in mode else None
    return Decoding(
        model=model,
        prompt=prompt.with_positions(options["positions"]) if "positions" in options else prompt,
        arguments=keywords,
        passed=passed or None,
        own=own,
        drafts=drafts,
        options=options,
    )


@strategy
def processor_calls(d: Draw) -> Call:
    name, model = d.in_turn(list(PROCESSORS)), any_model(d)
    needed, optional = PROCESSORS[name]
    prompt = any_prompt(d, model, batch=d.pick((2, 4, 1)))
    # With few distinct tokens, n-grams and phrases come again.
    tokens = tuple(tuple(token % 6 for token in row) for row in prompt.tokens)
    return Call(
        model=model,
        prompt=replace(prompt, tokens=tokens, mask=None),
        name=name,
        arguments=d.some(needed, 1) | d.some(optional, 2),
    )
