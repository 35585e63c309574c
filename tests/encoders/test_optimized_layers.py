"""The optimized kernels against torch's public operators, also if the private ones change."""

import pytest
import torch
from torch.nn import functional

from phonoprobe.encoders.heads.cross_attention import CrossAttentionProjection
from phonoprobe.encoders.optimized import attention, onednn

TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 0.03}


@pytest.fixture(autouse=True)
def reset_state():
    torch.manual_seed(0)
    onednn.has_onednn.cache_clear()
    with torch.no_grad():
        yield
    onednn.has_onednn.cache_clear()


def assert_close(actual, expected, dtype):
    assert (actual - expected).norm() < TOLERANCES[dtype] * expected.norm()


def assert_linear_matches_torch(dtype):
    linear, x = torch.nn.Linear(24, 24), torch.randn(2, 7, 24)
    layer = onednn.PackedLinear(linear.weight, linear.bias, dtype)
    assert_close(layer(x), linear(x), dtype)
    layer.applies_gelu = True
    assert_close(layer(x), functional.gelu(linear(x)), dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_packed_linear_matches_torch(dtype):
    assert_linear_matches_torch(dtype)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_has_onednn_accepts_installed_torch():
    assert onednn.has_onednn(torch.float32)


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("_linear_pointwise", lambda *_: torch.ops.mkldnn._removed_operator),
        ("_linear_pointwise", lambda x, weights: x),
        (
            "_linear_pointwise",
            lambda x, weights, bias, *_: functional.linear(x, weights.to_dense(), bias),
        ),
        ("_reorder_linear_weight", lambda weights, _: weights.T.contiguous()),
    ],
    ids=["removed", "new signature", "activation ignored", "transposed"],
)
def test_packed_linear_ignores_changed_private_operator(monkeypatch, name, replacement):
    monkeypatch.setattr(torch.ops.mkldnn, name, replacement, raising=False)
    assert not onednn.has_onednn(torch.float32)
    assert_linear_matches_torch(torch.float32)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("frame_count", "has_bias"), [(40, False), (40, True), (700, False)])
def test_compute_attention_matches_fused_kernel(monkeypatch, dtype, frame_count, has_bias):
    monkeypatch.setattr(attention, "HAS_AVX512", True)
    inputs = torch.randn(3, 1, 2, frame_count, 16).to(dtype)
    bias = torch.randn(1, 2, frame_count, frame_count).to(dtype) if has_bias else None
    module = torch.nn.Module()
    module.is_causal = False
    actual, _ = attention.compute_attention(module, *inputs, bias, 0.25)
    expected = functional.scaled_dot_product_attention(
        *inputs.float(), bias if bias is None else bias.float()
    )
    assert_close(actual, expected.transpose(1, 2), dtype)


def test_compute_attention_handles_logits_that_overflow_exp(monkeypatch):
    monkeypatch.setattr(attention, "HAS_AVX512", True)
    inputs = torch.randn(3, 1, 2, 700, 16)
    inputs[0, :, :, 300] *= 100  # one query, so that other blocks of queries do not overflow
    module = torch.nn.Module()
    module.is_causal = False
    actual, _ = attention.compute_attention(module, *inputs, None, 0.25)
    expected = functional.scaled_dot_product_attention(*inputs).transpose(1, 2)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_cross_attention_cache_matches_fused_kernel_after_copy_row(dtype):
    module, outputs, queries = torch.nn.Module(), torch.randn(3, 50, 16), torch.randn(2, 2, 8)
    module.k_proj, module.v_proj = torch.nn.Linear(16, 16, bias=False), torch.nn.Linear(16, 16)
    module.num_heads = 2
    keys, values = (
        linear(outputs[[2, 1]]).unflatten(2, (2, 8)).transpose(1, 2)
        for linear in (module.k_proj, module.v_proj)
    )
    expected = functional.scaled_dot_product_attention(queries[:, :, None], keys, values)[:, :, 0]
    cache = CrossAttentionProjection(module, dtype).create_cache(list(outputs))
    cache.copy_row(2, 0)
    assert_close(cache.compute_attention(queries), expected, dtype)
