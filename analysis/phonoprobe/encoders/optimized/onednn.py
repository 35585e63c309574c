"""Matrix products through oneDNN, for encoders and probes."""

import os
from functools import cache

import torch
from torch.nn import functional

TYPICAL_ROW_COUNT = 256  # oneDNN selects the packed layout for inputs of this many rows


class PackedLinear(torch.nn.Module):
    """A linear layer in `dtype`. On a CPU, its weights are packed once instead of on each call.

    If `applies_gelu` is set, the activation is computed while the product is still in the cache.
    """

    applies_gelu = False
    weights: torch.Tensor
    bias: torch.Tensor | None

    def __init__(
        self, weights: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.register_buffer("weights", pack_weights(weights.detach().to(dtype)))
        self.register_buffer("bias", None if bias is None else bias.detach().to(dtype))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return apply_linear(x.to(self.weights.dtype), self.weights, self.bias, self.applies_gelu)


def pack_weights(weights: torch.Tensor) -> torch.Tensor:
    """Return `weights` in the memory layout that `apply_linear` multiplies fastest."""
    weights = weights.contiguous()
    return _call_reorder(weights) if weights.is_cpu and has_onednn(weights.dtype) else weights


def apply_linear(
    x: torch.Tensor,
    weights: torch.Tensor,
    bias: torch.Tensor | None = None,
    applies_gelu: bool = False,
) -> torch.Tensor:
    """Compute `x @ weights.T + bias`, with oneDNN if possible: it is faster on AMD processors."""
    if weights.is_cpu and has_onednn(weights.dtype):
        return _call_linear(x, weights, bias, applies_gelu)
    product = functional.linear(x, weights, bias)
    return functional.gelu(product) if applies_gelu else product


def _call_reorder(weights: torch.Tensor) -> torch.Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weights, TYPICAL_ROW_COUNT)


def _call_linear(
    x: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None, applies_gelu: bool
) -> torch.Tensor:
    # The last element selects GELU without approximation.
    activation: tuple = ("gelu", [], "none") if applies_gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(x, weights, bias, *activation)


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Return whether torch's private oneDNN operators exist and give the right results in `dtype`.

    torch.compile emits these operators, but any release may remove or change them.
    """
    generator = torch.Generator().manual_seed(0)
    x, weights, bias = (  # every dtype represents sums of these integers exactly
        torch.randint(-2, 3, shape, generator=generator, device="cpu")
        for shape in [(2, 5, 40), (40, 40), (40,)]
    )
    expected = (x @ weights.T + bias).to(dtype)
    x, weights, bias = (tensor.to(dtype) for tensor in (x, weights, bias))
    try:
        for operand in (weights, _call_reorder(weights)):
            for applies_gelu, result in [(False, expected), (True, functional.gelu(expected))]:
                actual = _call_linear(x, operand, bias, applies_gelu)
                if (actual.dtype, actual.shape) != (dtype, result.shape) or not actual.allclose(
                    result, rtol=2 * torch.finfo(dtype).eps, atol=1e-5
                ):
                    return False
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True


@cache
def configure_memory() -> None:
    """Configure oneDNN's caches and glibc's allocator. Call before the first matrix product."""
    # oneDNN caches a kernel per input shape, and the default 1,024 entries take gigabytes.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")
    # After it frees a block of this size, glibc reuses smaller blocks without page faults.
    torch.empty(31 * 2**20, dtype=torch.uint8)
