"""A tiny model as plain data: all that the reference knows about it."""

from typing import Literal

from msgspec import Struct

RopeKind = Literal["default", "linear", "dynamic", "yarn", "llama3", "longrope"]
RopeSpelling = Literal["type", "rope_type", "both", "rope_parameters"]
# What can happen to a model. Each is a function of worker/portable/life.py.
Event = Literal[
    "after_a_pass",
    "after_generating",
    "after_a_static_cache",
    "after_an_exception",
    "after_a_backward_pass",
    "in_training_mode",
    "with_checkpointing",
    "after_checkpointing",
    "with_attention_switched_back",
    "with_looped_experts",
    "with_batched_experts",
    "copied",
    "reloaded",
    "reassigned",
    "cast_back",
    "laid_out_by_columns",
    "resized_back",
    "tied_again",
    "grown",
    "updated",
]
Spelling = Literal["stated_defaults", "bool_mask", "float_mask", "int32", "strided"]


class Data(Struct, frozen=True, omit_defaults=True, kw_only=True, forbid_unknown_fields=True):
    """A value that survives a trip through JSON, in which only what is unusual shows."""

    def situations(self) -> dict[str, bool]:
        """Name what follows from the fields, for the ledger of known issues to refer to."""
        return {}


class Varied(Data, frozen=True, kw_only=True):
    """A model with variations, under which its truth stays the same."""

    past: tuple[Event, ...] = ()
    call_spelling: Spelling | None = None

    def situations(self) -> dict[str, bool]:
        return {f"event:{event}": True for event in self.past}


class OwnConfig(Struct, frozen=True):
    """The user's own config, twice over as JSON."""

    untouched: str
    shrunk: str


class Rope(Data, frozen=True, kw_only=True):
    """A RoPE scaling. The parameters have the names that transformers documents."""

    kind: RopeKind
    spelling: RopeSpelling
    factor: float | None = None
    original_max_position_embeddings: int | None = None
    attention_factor: float | None = None
    beta_fast: float | None = None
    beta_slow: float | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool | None = None
    low_freq_factor: float | None = None
    high_freq_factor: float | None = None
    short_factor: tuple[float, ...] | None = None
    long_factor: tuple[float, ...] | None = None
    original_at_top: bool = False  # the trained length also stands beside the block, as in Phi-3


class Description(Varied, frozen=True, kw_only=True):
    """A model of one of the reference's families. Its truth is the reference."""

    family: str
    attention: str = "eager"
    dtype: str | None = None  # None: whichever the run asks for

    seed: int = 0
    # Multiplies every parameter whose name holds the given text.
    gains: tuple[tuple[str, float], ...] = ()

    vocab: int
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int
    embed_dim: int | None = None  # set where embeddings are projected in and out
    max_positions: int = 64
    tied: bool = False
    pad_token: int | None = None

    norm: Literal["rms", "layer"] = "rms"
    norm_eps: float = 1e-6
    norm_offset: float = 0.0  # added to a norm's weight
    qk_norm: bool = False
    pre_norm: bool = True
    affine_norms: bool = True
    skip_final_norm: bool = False
    activation: str = "silu"
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    scaled_embeddings: bool = False
    query_width: int | None = None  # scores are divided by its root; None for head_dim
    attention_cap: float | None = None
    logit_cap: float | None = None
    slices: int = 1  # in which matrices were multiplied in training; the maths is the same
    experts: int = 0
    active_experts: int = 0

    rotary: bool = True  # else learned absolute positions
    theta: float = 10000.0
    rope: Rope | None = None
    rotary_share: float = 1.0  # of each head's features
    local_theta: float | None = None  # if set, sliding layers use plain RoPE with this

    window: int | None = None
    window_enabled: bool = False
    full_layers: int = 0  # this many bottom layers ignore the window
    window_period: int | None = None  # if set, every so-manieth layer does instead
    layer_types: tuple[str, ...] | None = None  # overrides both

    attention_dropout: float = 0.0
    residual_dropout: float = 0.0
    layer_dropout: float = 0.0
    router_jitter: float = 0.0  # like the dropouts, only in training

    # The user's own config, shrunk, as JSON. The subject is given it in that spelling.
    source: str | None = None

    def slides(self, layer: int) -> bool:
        if self.layer_types:
            return self.layer_types[layer] == "sliding_attention"
        if self.window_period:
            return (layer + 1) % self.window_period != 0
        return layer >= self.full_layers

    def span(self, layer: int) -> int | None:
        """Count the tokens that a position sees in this layer, itself included; None for all."""
        return self.window if self.window_enabled and self.slides(layer) else None

    @property
    def planes(self) -> int:
        """Count the pairs of features that RoPE turns."""
        return int(self.head_dim * self.rotary_share) // 2

    @property
    def spans(self) -> set[int | None]:
        return {self.span(layer) for layer in range(self.layers)}

    @property
    def active_window(self) -> int | None:
        return self.window if self.spans != {None} else None

    @property
    def has_experts(self) -> bool:
        return self.experts > 0

    @property
    def is_random_in_training(self) -> bool:
        dropouts = (self.attention_dropout, self.residual_dropout, self.layer_dropout)
        return any(dropouts) or bool(self.router_jitter)

    @property
    def trained_length(self) -> int:
        return (self.rope and self.rope.original_max_position_embeddings) or self.max_positions

    def situations(self) -> dict[str, bool]:
        return super().situations() | {
            "windowed": self.active_window is not None,
            "unused-window": self.window is not None and None in self.spans,
            "mixed-layers": len(self.spans) > 1,
            "source-spelling:rope_parameters": '"rope_parameters"' in (self.source or ""),
            "window-of-one": self.active_window == 1,
            "heads-do-not-divide": self.hidden % self.heads != 0,
            "gqa": self.kv_heads < self.heads,
            "own-head-dim": self.head_dim * self.heads != self.hidden,
        }
