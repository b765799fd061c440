"""The reference model, against worked examples and properties of the maths."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from torch.testing import assert_close

from tconform.models.description import Description, Rope
from tconform.models.families import EVERY, FAMILIES
from tconform.reference import rope
from tconform.reference.decoder import (
    ACTIVATIONS,
    Decoder,
    balancing_loss,
    causal_mask,
    next_token_loss,
)
from tconform.reference.weights import seeded_weight
from tconform.testing.tolerance import FLOORS

SIZES = {
    "vocab": 11,
    "layers": 2,
    "hidden": 16,
    "heads": 2,
    "kv_heads": 2,
    "head_dim": 8,
    "mlp_width": 6,
}
ids = st.lists(st.integers(0, 10), min_size=3, max_size=8).map(lambda row: torch.tensor([row]))


def model_of(family="llama", **fields):
    return Description(family=family, **SIZES | FAMILIES[family].defaults | fields)


def speeds(kind, length=1, limit=64, **parameters):
    scaling = Rope(kind=kind, spelling="rope_type", **parameters)
    return rope.frequencies(model_of(rope=scaling, max_positions=limit), length).tolist()


def test_the_balancing_loss_is_one_when_even_and_grows_with_crowding():
    even, crowded = 50 * torch.eye(4).double(), 50 * torch.eye(4).double()[[0, 0, 0, 0]]
    assert balancing_loss(even, 1).item() == pytest.approx(1)
    assert balancing_loss(crowded, 1).item() == pytest.approx(4)


def test_a_one_layer_llama_worked_by_hand():
    """Width 2, identity projections and no MLP: two tokens, (1, 0) and then (0, 1)."""
    model = model_of(vocab=2, layers=1, hidden=2, heads=1, kv_heads=1, head_dim=2, norm_eps=0.0)
    decoder, both = Decoder(model), torch.tensor([[0, 1]])
    decoder(both)
    for name, weight in decoder.weights.items():
        weight.copy_(1 if "norm" in name else 0 if "mlp" in name else torch.eye(2))

    # Normed, the tokens have length sqrt(2). The second turns by one radian.
    to_first, to_itself = -math.sqrt(2) * math.sin(1), math.sqrt(2)
    share = 1 / (1 + math.exp(to_itself - to_first))
    x, y = math.sqrt(2) * share, 1 + math.sqrt(2) * (1 - share)
    size = math.sqrt((x * x + y * y) / 2)
    expected = [[math.sqrt(2), 0], [x / size, y / size]]
    assert_close(decoder(both).logits[0], torch.tensor(expected, dtype=torch.float64))


def test_frequencies_worked_by_hand():
    plain = [1, 0.1, 0.01, 0.001]
    assert speeds("default") == pytest.approx(plain)
    assert speeds("linear", factor=4.0) == pytest.approx([0.25, 0.025, 0.0025, 0.00025])
    assert speeds("dynamic", length=64, factor=2.0) == pytest.approx(plain)
    # At twice the limit the stretch is 3, all of which the slowest plane takes.
    assert speeds("dynamic", length=128, factor=2.0)[::3] == pytest.approx([1, 0.001 / 3])
    factors = {"short_factor": (1, 1, 1, 2), "long_factor": (2, 2, 2, 4), "factor": 2.0}
    assert speeds("longrope", length=64, **factors) == pytest.approx([1, 0.1, 0.01, 0.0005])
    assert speeds("longrope", length=65, **factors) == pytest.approx([0.5, 0.05, 0.005, 0.00025])


def test_llama3_keeps_fast_planes_and_slows_slow_ones():
    bands = {
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 157,
    }
    kept = (15.7 / math.tau - 1) / 3  # the second plane turns 2.5 times in 157 positions
    expected = [1, 0.1 * (kept + (1 - kept) / 8), 0.01 / 8, 0.001 / 8]
    assert speeds("llama3", factor=8.0, **bands) == pytest.approx(expected)


def test_yarn_ramps_between_its_two_ends():
    # In 2048 positions, 32 revolutions fall at plane 1.008 and one revolution at plane 2.513.
    assert speeds("yarn", limit=2048, factor=2.0) == pytest.approx([1, 0.1, 0.0075, 0.0005])
    yarn = Rope(kind="yarn", spelling="rope_type", factor=math.e)
    assert rope.amplitude(model_of(rope=yarn)) == pytest.approx(1.1)


def test_activations_agree_with_torch():
    x, functional = torch.linspace(-3, 3, 13), torch.nn.functional
    assert_close(ACTIVATIONS["silu"](x), functional.silu(x))
    assert_close(ACTIVATIONS["gelu"](x), functional.gelu(x))
    assert_close(ACTIVATIONS["gelu_new"](x), functional.gelu(x, approximate="tanh"))


def test_a_window_with_padding():
    sees = causal_mask(torch.tensor([[False, True, True, True]]), span=2)[0].int().tolist()
    assert sees == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]]


def test_loss_of_even_guesses():
    logits, labels = torch.zeros(1, 4, 8), torch.tensor([[5, 1, -100, 2]])
    assert next_token_loss(logits, labels) == pytest.approx(math.log(8))
    assert next_token_loss(logits, labels, items=4) == pytest.approx(math.log(8) / 2)


def test_weights_depend_on_seed_and_name_alone():
    first = seeded_weight("a.weight", (3, 4), 1)
    torch.manual_seed(99)
    assert torch.equal(seeded_weight("a.weight", (3, 4), 1), first)
    assert not torch.equal(seeded_weight("b.weight", (3, 4), 1), first)
    assert not torch.equal(seeded_weight("a.weight", (3, 4), 2), first)


@given(family=st.sampled_from(EVERY), row=ids)
def test_a_prefix_does_not_depend_on_what_follows(family, row):
    decoder = Decoder(model_of(family))
    assert_close(decoder(row).logits[:, :2], decoder(row[:, :2]).logits)


@given(family=st.sampled_from(EVERY), row=ids, padding=st.integers(1, 3))
def test_left_padding_changes_nothing(family, row, padding):
    decoder, longer = Decoder(model_of(family)), torch.nn.functional.pad(row, (padding, 0))
    real = torch.arange(longer.shape[1])[None] >= padding
    assert_close(decoder(longer, real).logits[:, padding:], decoder(row).logits)


@given(row=ids, shift=st.integers(1, 500))
def test_rope_knows_only_distances(row, shift):
    decoder, positions = Decoder(model_of()), torch.arange(row.shape[1])[None]
    assert_close(decoder(row, positions=positions + shift).logits, decoder(row).logits)


def test_grouped_queries_equal_repeated_keys_and_values():
    row, model = torch.tensor([[1, 2, 3]]), model_of(layers=1, heads=4, head_dim=4)
    grouped, plain = Decoder(model), Decoder(replace(model, kv_heads=4))
    expected = grouped(row).logits
    for name in ("k_proj", "v_proj"):
        key = f"model.layers.0.self_attn.{name}.weight"
        plain.weights[key] = (
            grouped.weights[key].view(2, 4, 16).repeat_interleave(2, 0).view(16, 16)
        )
    assert_close(plain(row).logits, expected)


def test_models_are_sensitive_to_theta():
    row = torch.arange(10)[None]
    one, other = (Decoder(model_of(theta=theta))(row).logits for theta in (1e4, 2e4))
    assert (one - other).abs().max() > 100 * FLOORS[torch.float32]
