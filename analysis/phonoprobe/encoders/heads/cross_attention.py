"""Attention from one query per row to an encoder's output, which memory bandwidth limits."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from phonoprobe.encoders.optimized.onednn import PackedLinear, apply_linear


class CrossAttentionCache(NamedTuple):
    """One decoder layer's keys and values for a batch of encoder outputs."""

    keys: torch.Tensor  # rows × heads × head width × frames
    values: torch.Tensor  # rows × heads × frames × head width

    def compute_attention(self, queries: torch.Tensor) -> torch.Tensor:
        """Attend from `queries` (rows × heads × head width) to the first rows of the cache."""
        row_count, _, head_width = queries.shape
        logits = _sum_weighted_vectors(queries * head_width**-0.5, self.keys[:row_count])
        return _sum_weighted_vectors(logits.float().softmax(-1), self.values[:row_count])

    def copy_row(self, source: int, destination: int) -> None:
        """Overwrite the row at index `destination` with the row at index `source`."""
        for tensor in self:
            tensor[destination] = tensor[source]


class CrossAttentionProjection:
    """The key and value projections in `dtype`, which it removes from `attention`, a module."""

    def __init__(self, attention: Any, dtype: torch.dtype) -> None:
        self.head_count = attention.num_heads
        self.key_weights = attention.k_proj.weight.to(dtype)  # Whisper's keys have no bias
        self.value_projection = PackedLinear(attention.v_proj.weight, attention.v_proj.bias, dtype)
        # Logits and attention weights take the cache's dtype, and float16 has 3 more bits for them.
        self.cache_dtype = torch.float16 if dtype == torch.bfloat16 else dtype
        del attention.k_proj, attention.v_proj

    def create_cache(self, outputs: Sequence[torch.Tensor]) -> CrossAttentionCache:
        """Project each of `outputs` (frames × width)."""
        frame_count, width = outputs[0].shape
        keys, values = (
            outputs[0].new_empty(len(outputs), self.head_count, *shape, dtype=self.cache_dtype)
            for shape in [
                (width // self.head_count, frame_count),
                (frame_count, width // self.head_count),
            ]
        )
        for row, output in enumerate(outputs):
            frames = output.to(self.key_weights.dtype).contiguous()
            keys[row] = apply_linear(self.key_weights, frames).unflatten(0, (self.head_count, -1))
            row_values = self.value_projection(frames).unflatten(1, (self.head_count, -1))
            values[row] = row_values.transpose(0, 1)
        return CrossAttentionCache(keys, values)


def _sum_weighted_vectors(weights: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    """Multiply `weights` (rows × heads × n) by `vectors` (rows × heads × n × width), per head.

    On a CPU, `embedding_bag` reads `vectors` two to four times as fast as a matrix product does.
    """
    weights = weights.to(vectors.dtype)
    if not vectors.is_cpu:
        return (weights[:, :, None] @ vectors)[:, :, 0]
    count = weights.numel()
    indices = _create_indices(1 << count.bit_length())[:count].view(-1, weights.shape[2])
    sums = functional.embedding_bag(
        indices, vectors.flatten(0, 2), mode="sum", per_sample_weights=weights.flatten(0, 1)
    )
    return sums.unflatten(0, weights.shape[:2])


@cache
def _create_indices(count: int) -> torch.Tensor:
    return torch.arange(count, dtype=torch.int32)
