"""Embedding of a corpus. One forward pass per audio chunk fills every view."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.audio import SAMPLE_RATE, Waveform, convert_to_samples, read_audio
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings import embedder
from phonoprobe.embeddings.corpus_language import is_english
from phonoprobe.embeddings.embedder import UtterancePlan
from phonoprobe.embeddings.selection import EmbeddingIndex, EmbeddingSettings, select_rows
from phonoprobe.embeddings.store import VIEW_TABLES
from phonoprobe.embeddings.writer import EmbeddingWriter
from phonoprobe.encoders.base import MIN_SAMPLE_COUNT
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.custom import CustomEncoder
from phonoprobe.execution.checkpointing import create_checkpoint_directory, get_checkpoint_root
from phonoprobe.execution.parallel import map_jobs

ENERGY_WINDOW_LENGTH = SAMPLE_RATE // 5  # longer than a stop closure, so a minimum is a pause


class StoreRequest(NamedTuple):
    """A store to write. `rows` is as in `embed_corpus`."""

    entry: EncoderEntry
    directory: Path
    rows: pd.DataFrame | None = None


class _OpenStore(NamedTuple):
    """A store's writer, its embeddings.json, and its `layers` among the states of all taps."""

    writer: EmbeddingWriter
    metadata: dict[str, Any]
    layers: slice


def embed_corpus(
    utterances: pd.DataFrame,
    phones: pd.DataFrame,
    entry: EncoderEntry,
    settings: EmbeddingSettings,
    output_directory: Path,
    custom_encoder: CustomEncoder | None = None,
    rows: pd.DataFrame | None = None,
    other_taps: Sequence[StoreRequest] = (),
) -> None:
    """Write a store to `output_directory`, resuming an interrupted run with the same inputs.

    `custom_encoder`, if given, replaces the checkpoint that `entry.model` names. If the
    checkpoint has a recognition head, every utterance is decoded, with or without `phones`.

    `rows`, a table of `view` and `row` that refers to the result of `select_rows`, makes the store
    compact (see `EmbeddingWriter`).

    `other_taps` are stores of other taps of the same encoder. Their vectors come from the same
    forward passes and are left as checkpoints, so that their own calls have no pass left to run.
    """
    index = select_rows(utterances, phones, settings)
    max_length = convert_to_samples(settings.piece_seconds)
    unaligned = utterances[~utterances.utterance.isin(phones.utterance)]
    requests = [StoreRequest(entry, output_directory, rows), *other_taps]
    is_stored = np.any([_find_stored_utterances(index, r.rows) for r in requests], axis=0)
    plans = _plan_utterances(utterances, phones, index, max_length)
    plans = [replace(p, is_stored=bool(flag)) for p, flag in zip(plans, is_stored, strict=True)]
    plans += [_plan_unaligned(row, max_length) for row in unaligned.itertuples()]
    source = custom_encoder or find_checkpoint(entry.model, entry.revision)
    description = f"Embedding with {entry.label}"
    try:
        encoder = entry, source, [request.entry.tap for request in other_taps]
        prepare = partial(embedder.prepare_jobs, *encoder)
        ((metadata, jobs, has_head),) = map_jobs(prepare, [plans], description, cluster=True)
        inputs = utterances, phones, settings
        outputs = [
            _open_store(request, tap_index, index, metadata, (*inputs, has_head and not tap_index))
            for tap_index, request in enumerate(requests)
        ]
        writer = outputs[0].writer
        jobs = [job for job in jobs if not writer.hypotheses.keys() >= set(job)]
        job_plans = [[plans[plan_index] for plan_index in job] for job in jobs]
        texts = utterances.text if utterances.text.any() else phones.word
        embed = partial(embedder.embed_utterances, *encoder, metadata, is_english(texts))
        sizes = list(map(len, jobs))
        results = map_jobs(embed, job_plans, description, cluster=True, item_sizes=sizes)
        for job, (views, hypotheses) in zip(jobs, results, strict=True):
            for output in outputs:
                tap_views = {view: block[output.layers] for view, block in views.items()}
                tap_hypotheses = hypotheses if output.writer is writer else [[] for _ in job]
                output.writer.write_utterances(job, tap_views, tap_hypotheses)
        for output in outputs[1:]:
            output.writer.suspend_writing()
        writer.finalize_store(output_directory, outputs[0].metadata, list(unaligned.utterance))
        for request, output in zip(requests, outputs, strict=True):
            if output.writer is writer or not output.writer.hypotheses:
                shutil.rmtree(get_checkpoint_root(request.directory))
    finally:
        embedder.load_cached_encoder.cache_clear()


def _open_store(
    request: StoreRequest,
    tap_index: int,
    index: EmbeddingIndex,
    pass_metadata: dict[str, Any],
    inputs: Sequence[object],
) -> _OpenStore:
    """Open the checkpoint of `request`. Its hash is the same whichever taps share the pass."""
    layer_count, dtype = pass_metadata["layers"], embedder.get_storage_dtype(request.entry)
    layers = slice(tap_index * layer_count, (tap_index + 1) * layer_count)
    metadata = pass_metadata | embedder.describe_entry(request.entry)
    metadata["units"] = pass_metadata["units"][layers]
    directory = create_checkpoint_directory(
        request.directory, *inputs, metadata, dtype, request.rows
    )
    writer = EmbeddingWriter(
        directory, index, layer_count, pass_metadata["width"], dtype, request.rows
    )
    return _OpenStore(writer, metadata, layers)


def _find_stored_utterances(index: EmbeddingIndex, rows: pd.DataFrame | None) -> pd.Series:
    """Mark the utterances of `index` that have one of `rows` in any view."""
    masks = index.build_row_masks(rows)
    names = [getattr(index, table).utterance[masks[view]] for view, table in VIEW_TABLES.items()]
    return index.utterances.utterance.isin(pd.concat(names))


def split_into_chunks(
    spans: NDArray[np.int64], length: int, max_length: int
) -> list[tuple[int, int]]:
    """Split `length` samples into chunks of at most `max_length`, at pauses between `spans`.

    Each boundary lies in the longest pause that leaves `max_length // 3` samples on both sides.
    Adjacent phones count as separated by a pause of zero samples.
    """
    pause_starts, pause_ends = np.r_[0, spans[:, 1]], np.r_[spans[:, 0], length]
    boundaries = [0]
    while length - boundaries[-1] > max_length:
        earliest = boundaries[-1] + max_length // 3
        latest = min(boundaries[-1] + max_length, length - max_length // 3)
        starts, ends = np.maximum(pause_starts, earliest), np.minimum(pause_ends, latest)
        longest = np.argmax(ends - starts)
        boundaries.append(int(np.clip((starts[longest] + ends[longest]) // 2, earliest, latest)))
    return list(pairwise([*boundaries, length]))


def split_at_low_energy(waveform: Waveform, max_length: int) -> list[tuple[int, int]]:
    """Split `waveform` like `split_into_chunks`, at the centers of the lowest-energy windows."""
    length, half_window, boundaries = len(waveform), ENERGY_WINDOW_LENGTH // 2, [0]
    while length - boundaries[-1] > max_length:
        earliest = boundaries[-1] + max_length // 3
        latest = min(boundaries[-1] + max_length, length - max_length // 3)
        samples = waveform[earliest - half_window : latest + half_window]
        cumulative = np.square(samples, dtype=np.float64).cumsum()
        energies = cumulative[ENERGY_WINDOW_LENGTH:] - cumulative[:-ENERGY_WINDOW_LENGTH]
        boundaries.append(earliest + int(energies.argmin()))
    return list(pairwise([*boundaries, length]))


def _plan_unaligned(row: Any, max_length: int) -> UtterancePlan:
    length = convert_to_samples(row.end) - convert_to_samples(row.start)
    chunks = [(0, max(length, MIN_SAMPLE_COUNT))]
    if length > max_length:
        chunks = split_at_low_energy(read_audio(row.audio, row.start, row.end), max_length)
    spans = np.empty((0, 2), np.int64)
    return UtterancePlan(row.audio, row.start, row.end, chunks, spans, spans[:, 0], False)


def _plan_utterances(
    utterances: pd.DataFrame, phones: pd.DataFrame, index: EmbeddingIndex, max_length: int
) -> list[UtterancePlan]:
    def group_times(table: pd.DataFrame, columns: list[str]) -> dict[str, NDArray[np.int64]]:
        samples = np.rint(table[columns].to_numpy() * SAMPLE_RATE).astype(np.int64)
        return {name: samples[rows] for name, rows in table.groupby("utterance").indices.items()}

    aligned_spans = group_times(phones, ["start", "end"])
    stored_spans = group_times(index.phones, ["start", "end"])
    frame_times = group_times(index.frames, ["time"])
    empty = np.empty((0, 2), np.int64)
    plans = []
    for row in utterances[utterances.utterance.isin(aligned_spans)].itertuples():
        name, offset = row.utterance, convert_to_samples(row.start)
        length = convert_to_samples(row.end) - offset
        chunks = split_into_chunks(aligned_spans[name] - offset, length, max_length)
        spans, instants = stored_spans.get(name, empty), frame_times.get(name, empty)[:, 0]
        plans.append(
            UtterancePlan(row.audio, row.start, row.end, chunks, spans - offset, instants - offset)
        )
    return plans
