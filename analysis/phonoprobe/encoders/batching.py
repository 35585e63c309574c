"""Padded batches in which no waveform affects another.

A waveform's own length determines the shape of its batch, and unused rows are filled. The same
kernels therefore run, with the same rounding, whichever waveforms share the batch.
"""

import math
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from phonoprobe.audio import SAMPLE_RATE, Waveform
from phonoprobe.encoders.base import MAX_SAMPLE_COUNT, Encoder, Preprocessor

BUCKETS_PER_OCTAVE = 4


class BatchShape(NamedTuple):
    """A batch of `row_count` waveforms, each padded to `sample_count`."""

    row_count: int
    sample_count: int


class Batch(NamedTuple):
    """A model's keyword arguments, and the unpadded frame count of each waveform."""

    inputs: Mapping[str, torch.Tensor]
    frame_counts: list[int]
    shape: BatchShape | None = None


class PaddingInfo(NamedTuple):
    """The padding of the current batch, for the optimized layers."""

    max_frame_count: int  # the states of later frames are never read
    sample_mask: torch.Tensor | None = None  # rows × samples, False in the padding
    frame_counts: torch.Tensor | None = None  # rows × 1
    needs_full_output: bool = False  # whether a decoder reads the output at padding frames


CURRENT_PADDING: ContextVar[PaddingInfo] = ContextVar("padding")  # set by EncoderRunner


def compute_batch_shape(encoder: Encoder, sample_count: int, budget: int) -> BatchShape | None:
    """Return a waveform's batch shape, of about `budget` samples, or None if it is not batched."""
    if encoder.padding == "unsupported" or not budget:
        return None
    bucket = math.ceil(BUCKETS_PER_OCTAVE * math.log2(max(sample_count / SAMPLE_RATE, 1)))
    length = min(math.ceil(SAMPLE_RATE * 2 ** (bucket / BUCKETS_PER_OCTAVE)), MAX_SAMPLE_COUNT)
    length = MAX_SAMPLE_COUNT if encoder.padding == "fixed" else length
    return BatchShape(max(1, budget // length), length)


def create_single_batch(encoder: Encoder, waveform: Waveform) -> Batch:
    """Return an unpadded batch of one waveform."""
    return Batch(encoder.preprocess(waveform), [encoder.count_frames(len(waveform))])


def collate_padded_batch(
    encoder: Encoder, waveforms: Sequence[Waveform], shape: BatchShape
) -> Batch:
    """Preprocess each waveform separately and pad to `shape`. Unused rows repeat the last one."""
    features, masked = list(map(encoder.preprocess, waveforms)), encoder.padding == "masked"
    template = (
        _preprocess_silence(encoder.preprocess, shape.sample_count) if masked else features[0]
    )
    inputs, lengths = {}, list(map(len, waveforms))
    for name, example in template.items():
        rows = np.zeros((shape.row_count, *example.shape[1:]), example.numpy().dtype)
        for row, item in zip(rows, features, strict=False):
            row[: item[name].shape[1]] = item[name].numpy()[0]
        rows[len(features) :] = rows[len(features) - 1]
        inputs[name] = torch.from_numpy(rows)
    if masked and "attention_mask" not in inputs:
        row_lengths = np.pad(lengths, (0, shape.row_count - len(lengths)), "edge")[:, None]
        inputs["attention_mask"] = torch.from_numpy(np.arange(shape.sample_count) < row_lengths)
    return Batch(inputs, list(map(encoder.count_frames, lengths)), shape)


@lru_cache(maxsize=32)
def _preprocess_silence(preprocess: Preprocessor, sample_count: int) -> Mapping[str, torch.Tensor]:
    return preprocess(np.zeros(sample_count, np.float32))
