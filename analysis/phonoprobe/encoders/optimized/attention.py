"""Attention as two matrix products per head, for CPUs where torch's fused kernel is slower."""

import math
from typing import Any

import torch
import transformers

from phonoprobe.encoders.optimized.onednn import apply_linear, has_onednn, pack_weights

IMPLEMENTATION_NAME = "phonoprobe-by-head"
# The measured lengths above which packing each head's keys and values is fastest.
MIN_PACKED_FRAMES = {torch.float32: 350, torch.bfloat16: 600}
QUERY_BLOCK_FRAMES = 256
MAX_WEIGHT_SUM = 2.0**100  # leaves a factor of 2^27 for the values below float32's maximum
# On AMD processors, the fused kernel has half the throughput with AVX-512, but is faster without.
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def enable_per_head_attention(model: Any) -> None:
    """Use this attention in a transformers model. Batches and GPUs still use the fused kernel."""
    transformers.AttentionInterface.register(IMPLEMENTATION_NAME, compute_attention)
    transformers.AttentionMaskInterface.register(IMPLEMENTATION_NAME, _expand_key_mask)
    model.config._attn_implementation = IMPLEMENTATION_NAME


def _expand_key_mask(attention_mask: torch.Tensor | None, **_: Any) -> torch.Tensor | None:
    """Keep even an all-true mask. transformers drops it, so the kernel would vary by batch."""
    return None if attention_mask is None else attention_mask[:, None, None]


def compute_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Implement transformers' attention interface with the fastest method for the input."""
    mask, is_bfloat16 = attention_mask, key.dtype == torch.bfloat16
    if key.is_cpu and len(key) == 1 and options.get("position_bias") is None:
        is_long = key.shape[2] > MIN_PACKED_FRAMES[key.dtype]
        if is_long and mask is None and (HAS_AVX512 or is_bfloat16) and has_onednn(key.dtype):
            keys = _center_keys(key[0], scaling / math.log(2))
            return _attend_per_head(query[0], keys, value[0])[None], None
        if is_bfloat16 and not is_long and (mask is None or mask.is_floating_point()):
            logits = query @ _center_keys(key[0], scaling).mT
            weights = (logits if mask is None else logits.add_(mask)).softmax(dim=-1)
            return (weights @ value).transpose(1, 2), None
    fused_attention = transformers.AttentionInterface()["sdpa"]
    return fused_attention(module, query, key, value, mask, scaling=scaling, **options)


def _center_keys(keys: torch.Tensor, scaling: float) -> torch.Tensor:
    """Softmax is invariant to the keys' mean. Centering shrinks the logits and their rounding."""
    return (keys - keys.mean(dim=1, keepdim=True)).mul_(scaling)


def _attend_per_head(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
) -> torch.Tensor:
    """Map heads × frames × head width to frames × heads × head width, with a base-2 softmax."""
    head_count, frame_count, _ = queries.shape
    output = values.new_empty(frame_count, head_count, values.shape[2])
    for head, head_queries in enumerate(queries.to(values.dtype).contiguous()):
        head_keys, head_values = pack_weights(keys[head]), pack_weights(values[head].T)
        for start in range(0, frame_count, QUERY_BLOCK_FRAMES):
            rows = slice(start, start + QUERY_BLOCK_FRAMES)
            weights, sums = _compute_weights(head_queries[rows], head_keys)
            torch.div(apply_linear(weights, head_values), sums, out=output[rows, head])
    return output


def _compute_weights(
    queries: torch.Tensor, keys: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the numerators and denominators of the base-2 softmax, for centered `keys`.

    A row's mean logit is 0, so its sum cannot underflow. The row's maximum is subtracted only if
    a sum is out of range, which saves softmax's other passes over the logits.
    """
    weights = apply_linear(queries, keys).exp2_()
    sums = weights.sum(dim=1, keepdim=True)
    smallest, largest = sums.aminmax()
    if smallest.item() > 1 and largest.item() < MAX_WEIGHT_SUM:  # rounding can shift the mean
        return weights, sums
    logits = apply_linear(queries, keys)
    weights = logits.sub_(logits.amax(dim=1, keepdim=True)).exp2_()
    return weights, weights.sum(dim=1, keepdim=True)
