"""A decoder-only transformer (Vaswani et al. 2017), put together as a description says."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import Tensor

from tconform.models.description import Description
from tconform.models.families import FAMILIES
from tconform.reference import rope
from tconform.reference.weights import seeded_weight

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda x: x.clamp(min=0),
    "silu": lambda x: x * x.sigmoid(),
    "gelu": lambda x: x * (1 + (x / math.sqrt(2)).erf()) / 2,
    "gelu_new": lambda x: x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()) / 2,
}
ACTIVATIONS |= {"gelu_pytorch_tanh": ACTIVATIONS["gelu_new"], "swish": ACTIVATIONS["silu"]}
# OPT's table of positions keeps fairseq's two unused rows at the start.
POSITION_OFFSET = 2
IGNORED_LABEL = -100


@dataclass
class Pass:
    """Everything that one pass computed. Lists have an entry for each layer."""

    real: Tensor
    logits: Tensor = field(init=False)
    hidden: list[Tensor] = field(default_factory=list)  # each layer's input, then the head's
    attentions: list[Tensor] = field(default_factory=list)
    keys: list[Tensor] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)
    merits: list[Tensor] = field(default_factory=list)  # of each expert, as the router sees it
    linears: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)  # input and output
    routing_margin: float = math.inf  # how near any real token came to choosing another expert
    kink_margin: float = math.inf  # and to the kink of a ReLU, where the gradient jumps

    @property
    def last_state(self) -> Tensor | None:
        return self.hidden[-1][:, -1] if self.hidden else None


class Decoder:
    """The reference model. It has no cache: every call sees a whole sequence.

    In a narrow dtype it does what careful low-precision code does, keeping norms, softmax and
    angles in float32. `training` tracks gradients and applies those dropouts that are certain.
    """

    def __init__(
        self, model: Description, dtype: torch.dtype = torch.float64, *, training: bool = False
    ):
        self.model, self.dtype, self.training = model, dtype, training
        self.wide = torch.promote_types(dtype, torch.float32)
        self.names = FAMILIES[model.family].layout
        self.weights: dict[str, Tensor] = {}

    def __call__(
        self,
        ids: Tensor,
        real: Tensor | None = None,
        positions: Tensor | None = None,
        visible: Tensor | None = None,
        documents: Tensor | None = None,
    ) -> Pass:
        """Run rows of ids. `real` marks what is not padding; `visible[row, query, key]`, if
        given, replaces the causal, window and padding masks, and so does
        `visible[layer, row, head, query, key]`. `documents` numbers each token's."""
        model, body = self.model, self.names.body
        real = torch.ones_like(ids, dtype=torch.bool) if real is None else real
        if positions is None:
            slots = torch.arange(ids.shape[1])[None]
            positions = slots if model.rotary else (real.cumsum(1) - 1).clamp(min=0)
        self.out = out = Pass(real)

        table = self._weight(f"{body}.embed_tokens", model.vocab, model.embed_dim or model.hidden)
        x = F.embedding(ids, table, padding_idx=model.pad_token)
        if model.scaled_embeddings:
            x = x * math.sqrt(model.hidden)
        if model.embed_dim:
            x = self._linear(f"{body}.project_in", x, model.hidden)
        if model.rotary:
            turn = local_turn = rope.turns(model, positions, self.dtype)
            if model.local_theta:
                local = replace(model, theta=model.local_theta, rope=None)
                local_turn = rope.turns(local, positions, self.dtype)
        else:
            rows = model.max_positions + POSITION_OFFSET
            learned = self._weight(f"{body}.embed_positions", rows, model.hidden)
            x = x + learned[positions + POSITION_OFFSET]

        for layer in range(model.layers):
            out.hidden.append(x)
            if model.rotary:
                self.turn = local_turn if model.slides(layer) else turn
            sees = causal_mask(real, model.span(layer)) if visible is None else visible
            sees = sees[layer] if sees.dim() == 5 else sees[:, None]
            if documents is not None:
                sees = sees & (documents[:, None, :, None] == documents[:, None, None, :])
            if not self._drops(model.layer_dropout):
                x = self._layer(f"{body}.layers.{layer}", x, sees)

        if model.pre_norm and not model.skip_final_norm:
            x = self._norm(f"{body}.{self.names.final_norm}", x)
        if model.embed_dim:
            x = self._linear(f"{body}.project_out", x, model.embed_dim)
        out.hidden.append(x)
        logits = x @ (table if model.tied else self._weight("lm_head", *table.shape)).T
        out.linears["lm_head"] = (x, logits)
        out.logits = soft_capped(logits, model.logit_cap)
        return out

    def _layer(self, layer: str, x: Tensor, sees: Tensor) -> Tensor:
        names = self.names
        norms = (names.attention_norm, names.after_attention_norm)
        x = self._residual(layer, *norms, x, lambda h: self._attention(layer, h, sees))
        mlp = self._experts if self.model.experts else self._mlp
        return self._residual(
            layer, names.mlp_norm, names.after_mlp_norm, x, lambda h: mlp(layer, h)
        )

    def _residual(
        self,
        layer: str,
        norm: str,
        after: str | None,
        x: Tensor,
        branch: Callable[[Tensor], Tensor],
    ) -> Tensor:
        update = branch(self._norm(f"{layer}.{norm}", x) if self.model.pre_norm else x)
        if after:
            update = self._norm(f"{layer}.{after}", update)
        x = x + (0 * update if self._drops(self.model.residual_dropout) else update)
        return x if self.model.pre_norm else self._norm(f"{layer}.{norm}", x)

    def _attention(self, layer: str, x: Tensor, sees: Tensor) -> Tensor:
        model = self.model
        widths = [count * model.head_dim for count in (model.heads, model.kv_heads, model.kv_heads)]
        names = [self.names.fused_qkv or f"self_attn.{part}_proj" for part in "qkv"]
        flat = self._projections(layer, names, x, widths, model.qkv_bias)
        q, k, v = (part.unflatten(-1, (-1, model.head_dim)).transpose(1, 2) for part in flat)
        if model.qk_norm:  # Dehghani et al. 2023
            q, k = (
                self._norm(f"{layer}.self_attn.q_norm", q),
                self._norm(f"{layer}.self_attn.k_norm", k),
            )
        if model.rotary:
            q, k = rope.rotate(q, self.turn), rope.rotate(k, self.turn)
        # Ainslie et al. 2023: neighbouring query heads share one key and value head.
        group = torch.arange(model.heads) // (model.heads // model.kv_heads)
        scores = q @ k[:, group].mT / math.sqrt(model.query_width or model.head_dim)
        scores = soft_capped(scores, model.attention_cap)
        shares = scores.masked_fill(~sees, -math.inf).softmax(-1, self.wide).to(self.dtype)
        if self._drops(model.attention_dropout):
            shares = 0 * shares
        self.out.keys.append(k)
        self.out.values.append(v)
        self.out.attentions.append(shares)
        mixed = (shares @ v[:, group]).transpose(1, 2).flatten(2)
        name = f"{layer}.{self.names.attention_out}"
        return self._linear(name, mixed, model.hidden, model.out_bias)

    def _mlp(self, layer: str, x: Tensor, expert: int = 0) -> Tensor:
        model, layout = self.model, self.names
        parts = filter(None, (layout.mlp_gate, layout.mlp_up, layout.mlp_down))
        *names, down = (name.format(expert=expert) for name in parts)
        first, *up = self._projections(
            layer, names, x, [model.mlp_width] * len(names), model.mlp_bias
        )
        inner = ACTIVATIONS[model.activation](first)
        if self.training and model.activation == "relu":
            nearest = float(first.detach()[self.out.real].abs().min())
            self.out.kink_margin = min(self.out.kink_margin, nearest)
        if up:  # Shazeer 2020: the first projection gates a second
            inner = inner * up[0]
        return self._linear(f"{layer}.{down}", inner, model.hidden, model.mlp_bias)

    def _experts(self, layer: str, x: Tensor) -> Tensor:
        """Shazeer et al. 2017: a softmax over the router's best few weighs their outputs."""
        model, count = self.model, self.model.active_experts
        merit = self._linear(f"{layer}.{self.names.mlp_router}", x, model.experts)
        self.out.merits.append(merit)
        ranked = merit.detach().sort(descending=True).values
        if count < model.experts:
            gaps = (ranked[..., count - 1] - ranked[..., count])[self.out.real]
            self.out.routing_margin = min(self.out.routing_margin, float(gaps.min()))
        chosen = merit.masked_fill(merit < ranked[..., count - 1, None], -math.inf)
        outputs = torch.stack([self._mlp(layer, x, expert) for expert in range(model.experts)], -1)
        return (outputs * chosen.softmax(-1, self.wide).to(self.dtype)[..., None, :]).sum(-1)

    def _projections(
        self, layer: str, names: list[str], x: Tensor, widths: list[int], biased: bool
    ) -> Sequence[Tensor]:
        """Project x several ways. Projections that share a name are stacked in one matrix."""
        if len(set(names)) == 1:
            return torch.split(
                self._linear(f"{layer}.{names[0]}", x, sum(widths), biased), widths, -1
            )
        return [
            self._linear(f"{layer}.{n}", x, w, biased) for n, w in zip(names, widths, strict=True)
        ]

    def _norm(self, name: str, x: Tensor) -> Tensor:
        """LayerNorm (Ba et al. 2016), or RMSNorm (Zhang and Sennrich 2019): the same, uncentred."""
        model, centred = self.model, self.model.norm == "layer"
        x = x.to(self.wide)
        if centred:
            x = x - x.mean(-1, keepdim=True)
        x = (x / (x.square().mean(-1, keepdim=True) + model.norm_eps).sqrt()).to(self.dtype)
        if not model.affine_norms:
            return x
        x = x * (model.norm_offset + self._weight(name, x.shape[-1]))
        return x + self._weight(name, model.hidden, kind="bias") if centred else x

    def _linear(self, name: str, x: Tensor, width: int, biased: bool = False) -> Tensor:
        bias = self._weight(name, width, kind="bias") if biased else None
        y = F.linear(x, self._weight(name, width, x.shape[-1]), bias)
        self.out.linears[name] = (x, y)
        return y

    def _weight(self, module: str, *shape: int, kind: str = "weight") -> Tensor:
        name = f"{module}.{kind}"
        if name not in self.weights:
            weight = seeded_weight(name, shape, self.model.seed, self.model.gains)
            self.weights[name] = weight.to(self.dtype).requires_grad_(self.training)
        return self.weights[name]

    def _drops(self, probability: float) -> bool:
        if self.training and 0 < probability < 1:
            raise ValueError("the reference draws no random numbers: dropout must be 0 or 1")
        return self.training and probability == 1


def soft_capped(x: Tensor, cap: float | None) -> Tensor:
    return cap * (x / cap).tanh() if cap else x


def causal_mask(real: Tensor, span: int | None) -> Tensor:
    """Return who sees whom. Padding sees itself, only so that its softmax is defined."""
    slots = torch.arange(real.shape[1])
    back = slots[:, None] - slots[None, :]
    near = (back >= 0) if span is None else (back >= 0) & (back < span)
    return near & real[:, None, :] | (back == 0)


def next_token_loss(logits: Tensor, labels: Tensor, items: int | None = None) -> Tensor:
    """Return the summed surprise at each next label, over `items` or else their number."""
    targets = labels[:, 1:]
    counted = targets != IGNORED_LABEL
    log_probabilities = logits[:, :-1][counted].log_softmax(-1)
    surprise = -log_probabilities.gather(-1, targets[counted][:, None]).sum()
    return surprise / (items or counted.sum())


def balancing_loss(merits: Tensor, chosen: int) -> Tensor:
    """Fedus et al. 2021: over the experts, the share of tokens sent to each times the mean
    probability given to it, summed and times their number. `merits` is [token, expert]."""
    is_sent = merits >= merits.topk(chosen).values[:, -1:]
    return merits.shape[1] * (is_sent.double().mean(0) * merits.softmax(-1).mean(0)).sum()
