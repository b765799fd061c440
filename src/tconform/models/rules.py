"""The settings that steer decoding, as plain data under the names that transformers documents."""

from typing import Literal

from tconform.models.description import Data


class Rules(Data, frozen=True, kw_only=True):
    max_new_tokens: int
    pad_token_id: int
    eos_token_id: tuple[int, ...] = ()
    stop_after: int | None = None  # new tokens, by a stopping criterion of the caller's own

    sequence_bias: tuple[tuple[tuple[int, ...], float], ...] = ()
    encoder_repetition_penalty: float | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    encoder_no_repeat_ngram_size: int | None = None
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    min_new_tokens: int | None = None
    # Tokens that `prefix_allowed_tokens_fn` forbids: one for each row of the prompt.
    forbidden: tuple[int, ...] = ()
    forced_bos_token_id: int | None = None
    forced_eos_token_id: int | None = None
    exponential_decay_length_penalty: tuple[int, float] | None = None
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    renormalize_logits: bool = False

    do_sample: bool = False
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    typical_p: float | None = None
    epsilon_cutoff: float | None = None
    eta_cutoff: float | None = None

    num_return_sequences: int = 1
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False

    penalty_alpha: float | None = None
