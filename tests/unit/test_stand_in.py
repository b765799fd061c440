"""The stand-in for flash_attn, against sdpa with explicit masks."""

import sys
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from tconform.worker.plugged.stand_ins import flash_attn
from tconform.worker.plugged.stand_ins.flash_attn import bert_padding
from tconform.worker.plugged.stand_ins.flash_attn.layers.rotary import apply_rotary_emb


@pytest.fixture
def qkv():
    torch.manual_seed(0)
    return torch.randn(2, 5, 4, 8), torch.randn(2, 5, 2, 8), torch.randn(2, 5, 2, 8)


def attention(q, k, v, sees):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    mixed = torch.nn.functional.scaled_dot_product_attention(*heads_first, sees, enable_gqa=True)
    return mixed.transpose(1, 2)


def test_a_star_import_brings_its_functions():
    names = {}
    exec(f"from {flash_attn.__name__} import *", names)
    assert names["flash_attn_func"] is flash_attn.flash_attn_func


def test_windows_and_padding(qkv):
    q, k, v = qkv
    real = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    expected = attention(*qkv, torch.ones(5, 5).tril().triu(-1).bool() & real.bool()[:, None, None])
    packed = [bert_padding.unpad_input(x, real) for x in qkv]
    _, indices, ends, longest = packed[0]
    window = {"causal": True, "window_size": (1, -1)}
    mixed = flash_attn.flash_attn_varlen_func(
        *(p[0] for p in packed), ends, ends, longest, longest, **window
    )
    assert_close(bert_padding.pad_input(mixed, indices, 2, 5), expected * real[..., None, None])
    assert_close(flash_attn.flash_attn_func(q[:1, -1:], k[:1], v[:1], **window), expected[:1, -1:])


def test_version_1_aligns_a_causal_mask_to_the_top_left(qkv):
    q, k, v = qkv[0][:1, :2], qkv[1][:1], qkv[2][:1]
    ends = (torch.tensor([0, length], dtype=torch.int32) for length in (2, 5))
    mixed = flash_attn.flash_attn_unpadded_func(q[0], k[0], v[0], *ends, 2, 5, 0.0, None, True)
    assert_close(mixed, attention(q, k, v, torch.ones(2, 5).tril().bool())[0])


def test_a_cache_with_rotation_and_rows_of_its_own(qkv):
    q, k, v = qkv
    cos, sin = (f(torch.arange(5.0)[:, None] * torch.rand(4)) for f in (torch.cos, torch.sin))
    turned_q, turned_k = (apply_rotary_emb(x, cos, sin, interleaved=True) for x in (q, k))
    caches = [torch.cat([x[:, :3], torch.zeros_like(x)], 1).flip(0) for x in (turned_k, v)]
    mixed, log_sums = flash_attn.flash_attn_with_kvcache(
        q[:, 3:],
        *caches,
        k[:, 3:],
        v[:, 3:],
        rotary_cos=cos,
        rotary_sin=sin,
        cache_seqlens=3,
        cache_batch_idx=torch.tensor([1, 0]),
        causal=True,
        return_softmax_lse=True,
    )
    assert_close(mixed, attention(turned_q, turned_k, v, torch.ones(5, 5).tril().bool())[:, 3:])
    last_scores = turned_q[0, -1, 0] @ turned_k[0, :, 0].T / 8**0.5
    assert_close(log_sums[0, 0, -1], last_scores.logsumexp(0))


def test_the_version_is_the_plug_ins_even_while_that_is_imported(monkeypatch, tmp_path):
    (file := tmp_path / "mine.py").write_text('import flash_attn\nflash_attn_version = "2.7.4"\n')
    monkeypatch.setitem(sys.modules, "tconform_plugin", SimpleNamespace(__file__=str(file)))
    assert flash_attn.__version__ == "2.7.4"
