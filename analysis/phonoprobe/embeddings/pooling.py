"""Pooling of frame-level hidden states into the vectors of each view."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from phonoprobe.embeddings.store import View
from phonoprobe.encoders.device import copy_to_device

# A channel whose standard deviation is below this fraction of its mean has only rounding error.
CONSTANT_CHANNEL_TOLERANCE = 1e-5


class UtteranceTimes(NamedTuple):
    """One utterance's frame centers, phone spans, and the instants of its sampled frames."""

    centers: NDArray
    spans: NDArray
    instants: NDArray


class BatchStates(NamedTuple):
    """One rows × frames × width tensor per layer, and the unpadded length of each used row."""

    states: Sequence[torch.Tensor]
    frame_counts: Sequence[int]


def find_frame_ranges(
    centers: NDArray, spans: NDArray
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Return the half-open range of frames centered in each span, and a mask of empty spans.

    A span that contains no frame center gets the nearest frame.
    """
    ranges = centers.searchsorted(spans)
    empty = ranges[:, 1] <= ranges[:, 0]
    midpoints = (centers[1:] + centers[:-1]) / 2
    ranges[empty] = midpoints.searchsorted(spans[empty].sum(axis=1) / 2)[:, None] + np.arange(2)
    return ranges, empty


def compute_middle_thirds(spans: NDArray) -> NDArray[np.float64]:
    """Return the start and end of the middle third of each span."""
    return spans + (spans[:, 1:] - spans[:, :1]) / 3 * [1, -1]


def pool_states(
    batches: Iterable[BatchStates], utterances: Sequence[UtteranceTimes]
) -> dict[View, torch.Tensor]:
    """Return each view as layers × rows × width, on the device of the states.

    `batches` contains the chunks of `utterances` in order, and is consumed one batch at a time.
    Standardization commutes with averaging, so it is applied last, with each utterance's moments.
    """
    lengths = np.array([len(times.centers) for times in utterances])
    starts = lengths.cumsum() - lengths
    ranges, view_sizes = _collect_frame_ranges(utterances, starts)
    frame_offset = 0
    for states, counts in batches:
        (_, length, width), device = states[0].shape, states[0].device
        to_device = partial(copy_to_device, device=device)
        if not frame_offset:
            pooled = states[0].new_zeros(len(ranges), len(states), width)
            origin = pooled.new_zeros(len(utterances), len(states), width)
            sums, squares = pooled.new_zeros(2, *origin.shape, dtype=torch.float64)
        offsets = frame_offset + np.cumsum(counts) - counts
        utterance_indices = starts.searchsorted(offsets, "right") - 1
        valid = np.arange(length) < np.pad(counts, (0, len(states[0]) - len(counts)))[:, None]
        bags = _build_embedding_bags(ranges - frame_offset, np.flatnonzero(valid))
        bag_indices, bag_offsets, bag_weights = map(to_device, bags)
        first_chunks = np.flatnonzero(offsets == starts[utterance_indices])
        row_utterances, new_rows = to_device(utterance_indices), to_device(first_chunks)
        new_utterances = to_device(utterance_indices[first_chunks])
        padding = None if valid.all() else to_device(~valid[:, :, None, None])
        # A CPU is fastest on data that fits its cache, and a GPU with the fewest kernel launches.
        step = 1 if device.type == "cpu" else len(states)
        for layers in (slice(first, first + step) for first in range(0, len(states), step)):
            shifted = torch.stack(list(states[layers]), dim=2)
            # Subtracting the first frame avoids catastrophic cancellation in the variance.
            origin[new_utterances, layers] = shifted[new_rows, 0]
            shifted[: len(counts)] -= origin[row_utterances, None, layers]
            if padding is not None:
                shifted.masked_fill_(padding, 0)
            table = shifted.flatten(2).flatten(0, 1)
            means = functional.embedding_bag(
                bag_indices, table, bag_offsets, mode="sum", per_sample_weights=bag_weights
            )
            pooled[:, layers] += means.unflatten(1, shifted.shape[2:])
            sums[:, layers].index_add_(0, row_utterances, shifted.sum(1)[: len(counts)].double())
            row_squares = shifted.square_().sum(1)[: len(counts)]
            squares[:, layers].index_add_(0, row_utterances, row_squares.double())
        frame_offset += sum(counts)
    count = to_device(lengths[:, None, None])
    mean = sums / count
    std = (squares / count - mean**2).clamp(min=0).sqrt()
    scale = torch.where(std > CONSTANT_CHANNEL_TOLERANCE * (mean + origin).abs(), 1 / std, 0)
    plain, middle, frame = pooled.split(view_sizes)
    range_utterances = to_device(starts.searchsorted(ranges[:, 0], "right") - 1)
    phone_utterances, _, frame_utterances = range_utterances.split(view_sizes)
    # In place, because the page faults of temporaries this large cost more than the arithmetic.
    middle -= _expand_rows(mean.float(), phone_utterances)
    views: dict[View, torch.Tensor] = {
        "plain": plain.add_(_expand_rows(origin, phone_utterances)),
        "normalised": middle.mul_(_expand_rows(scale.float(), phone_utterances)),
        "utterance": (mean + origin).float(),
        "frame": frame.add_(_expand_rows(origin, frame_utterances)),
    }
    return {view: rows.transpose(0, 1) for view, rows in views.items()}


def _expand_rows(values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """Return `values[indices]`, or a single row that broadcasts to it."""
    return values if len(values) == 1 else values[indices]


def _collect_frame_ranges(
    utterances: Sequence[UtteranceTimes], starts: NDArray
) -> tuple[NDArray[np.int64], list[int]]:
    """Return the frame ranges of all phones, middle thirds and instants, and the three counts."""
    ranges, view_ids = [], []
    for (centers, spans, instants), start in zip(utterances, starts, strict=True):
        all_spans = [spans, compute_middle_thirds(spans), instants[:, None].repeat(2, axis=1)]
        ranges.append(find_frame_ranges(centers, np.concatenate(all_spans))[0] + start)
        view_ids += [0] * len(spans) + [1] * len(spans) + [2] * len(instants)
    order = np.argsort(view_ids, kind="stable")
    return np.concatenate(ranges)[order], [view_ids.count(view_id) for view_id in range(3)]


def _build_embedding_bags(
    ranges: NDArray[np.int64], valid_indices: NDArray[np.int64]
) -> tuple[NDArray, ...]:
    """Return `embedding_bag`'s indices, offsets and weights for the part of `ranges` in a batch."""
    start, stop = ranges.clip(0, len(valid_indices)).T
    counts = stop - start
    offsets = counts.cumsum() - counts
    frames = np.arange(counts.sum()) + (start - offsets).repeat(counts)
    weights = (1 / (ranges[:, 1] - ranges[:, 0])).astype(np.float32).repeat(counts)
    return valid_indices[frames], offsets, weights
