"""Embedding jobs. Each worker process loads the encoder once, on first use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from phonoprobe.audio import SAMPLE_RATE, Waveform, read_audio
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings import pooling
from phonoprobe.embeddings.pooling import BatchStates, UtteranceTimes
from phonoprobe.embeddings.store import View
from phonoprobe.encoders.base import Encoder, generate_noise
from phonoprobe.encoders.batching import Batch, BatchShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.custom import CustomEncoder
from phonoprobe.encoders.device import copy_to_device
from phonoprobe.encoders.heads.recognition_head import RecognitionHead, load_head
from phonoprobe.encoders.inference import EncoderRunner
from phonoprobe.encoders.registry import detect_family, get_training_objective, load_encoder
from phonoprobe.encoders.weights import reinitialize_weights
from phonoprobe.errors import UserError

EncoderSource = Checkpoint | CustomEncoder


@dataclass(frozen=True)
class UtterancePlan:
    """One utterance. `chunks`, `spans` and `instants` are in samples from `start` (seconds).

    Unless `is_stored` is set, the utterance has no vectors in the store. It is only decoded, or
    skipped if the encoder has no recognition head.
    """

    audio: str
    start: float
    end: float
    chunks: list[tuple[int, int]]
    spans: NDArray[np.int64]
    instants: NDArray[np.int64]
    is_stored: bool = True


class LoadedEncoder(NamedTuple):
    """An encoder's runner, its recognition head if any, and its entries for embeddings.json."""

    runner: EncoderRunner
    head: RecognitionHead | None
    metadata: dict[str, Any]


@lru_cache(maxsize=1)
def load_cached_encoder(
    entry: EncoderEntry, source: EncoderSource, *other_taps: str
) -> LoadedEncoder:
    """Load the encoder in `source`, with the weights, precision and tap of `entry`.

    The states of `other_taps` follow those of `entry.tap`, and so do their `units`.
    """
    trained = entry.weights == "trained"
    if isinstance(source, CustomEncoder):
        encoder, checksums = source.load_encoder()
        family, training = "custom", "unknown"
    else:
        encoder = load_encoder(source) if trained else reinitialize_weights(load_encoder(source))
        checksums, family = {"revision": source.revision}, detect_family(source)
        training = get_training_objective(source) if trained else "none"
    parameter_count = sum(parameter.numel() for parameter in encoder.model.parameters())
    runner = EncoderRunner(encoder, entry.precision, entry.tap, other_taps)
    states = runner(generate_noise(SAMPLE_RATE))
    scaled = get_storage_dtype(entry) == "float16"
    metadata = {
        **describe_entry(entry),
        **checksums,
        "family": family,
        "architecture": encoder.architecture,
        "training": training,
        "parameters": parameter_count,
        "layers": len(states) // len(runner.taps),
        "width": states[0].shape[1],
        "stride_ms": 1000 * encoder.stride / SAMPLE_RATE,
        "precision": runner.precision,
        "units": [_compute_storage_scale(state) if scaled else 1 for state in states],
    }
    if isinstance(source, Checkpoint) and trained and entry.tap == "block":
        return LoadedEncoder(runner, load_head(source, runner.device, runner.precision), metadata)
    return LoadedEncoder(runner, None, metadata)


def describe_entry(entry: EncoderEntry) -> dict[str, str]:
    """Return the items of embeddings.json that `entry` determines."""
    checkpoint = entry.title or entry.model
    return {
        "model": entry.label,
        "checkpoint": checkpoint,
        "weights": entry.weights,
        "tap": entry.tap,
    }


def get_storage_dtype(entry: EncoderEntry) -> str:
    """Return the dtype of the stored arrays."""
    return "float32" if entry.precision == "float32" else "float16"


def prepare_jobs(
    entry: EncoderEntry,
    source: EncoderSource,
    other_taps: Sequence[str],
    plans: Sequence[UtterancePlan],
) -> tuple[dict[str, Any], list[list[int]], bool]:
    """Return the store's metadata, each job's indices into `plans`, and whether jobs decode."""
    runner, head, metadata = load_cached_encoder(entry, source, *other_taps)
    uses_nearest_frame = [
        pooling.find_frame_ranges(
            _compute_centers(runner.encoder, p), pooling.compute_middle_thirds(p.spans)
        )[1]
        for p in plans
        if len(p.spans)
    ]
    fraction = round(float(np.concatenate(uses_nearest_frame).mean()), 4)
    jobs = _group_into_jobs(runner, head.batch_size if head else 1, plans)
    jobs = [job for job in jobs if head or plans[job[0]].is_stored]
    return metadata | {"nearest_frame_share": fraction}, jobs, head is not None


def _group_into_jobs(
    runner: EncoderRunner, min_row_count: int, plans: Sequence[UtterancePlan]
) -> list[list[int]]:
    """Group consecutive utterances of one shape into a batch, or `min_row_count` chunks if more."""
    jobs: list[list[int]] = []
    # The job that is being filled and its free row count, by batch shape and `is_stored`.
    open_jobs: dict[tuple[BatchShape | None, bool], tuple[list[int], int]] = {}
    for index, plan in enumerate(plans):
        shape = runner.get_batch_shape(max(end - start for start, end in plan.chunks))
        job, free_row_count = open_jobs.get((shape, plan.is_stored), ([], 0))
        if free_row_count < len(plan.chunks):
            jobs.append(job := [])
            free_row_count = max(shape.row_count if shape else 1, min_row_count)
        job.append(index)
        open_jobs[shape, plan.is_stored] = job, free_row_count - len(plan.chunks)
    return jobs


def _compute_storage_scale(state: NDArray[np.float32]) -> int:
    """Return the power of two that scales `state` below 128, far inside float16's range.

    Parakeet's states reach 200,000.
    """
    return 2 ** max(0, int(np.frexp(np.abs(state).max())[1]) - 7)


def _compute_centers(encoder: Encoder, plan: UtterancePlan) -> NDArray[np.int64]:
    """Return the center of each frame of each chunk, in samples."""
    return encoder.first_frame_center + np.concatenate(
        [
            start + encoder.stride * np.arange(encoder.count_frames(end - start))
            for start, end in plan.chunks
        ]
    )


def _read_chunks(plan: UtterancePlan) -> list[Waveform]:
    waveform = read_audio(plan.audio, plan.start, plan.end)
    if (missing_count := plan.chunks[-1][1] - len(waveform)) > 0:  # resampling may round down
        waveform = np.pad(waveform, (0, missing_count))
    return [waveform[start:end] for start, end in plan.chunks]


class _ChunkTranscriber:
    """Runs the encoder, and decodes its output to `texts` in batches of `head.batch_size`."""

    def __init__(
        self, runner: EncoderRunner, head: RecognitionHead | None, is_english: bool
    ) -> None:
        self.runner, self.head, self.is_english = runner, head, is_english
        self.texts: list[str] = []
        self._pending_inputs: list[torch.Tensor] = []

    def iter_states(self, batches: Sequence[Batch]) -> Iterator[BatchStates]:
        """Yield the states of each of `batches`, and queue its rows for decoding."""
        head = self.head
        is_full = head is not None and head.input_name == "full_output"
        for batch in batches:
            states, output = self.runner.run_batch(batch, is_full)
            if head:
                last_state = states[len(states) // len(self.runner.taps) - 1]
                rows = last_state if head.input_name == "state" else output.last_hidden_state
                for row, frame_count in zip(rows, batch.frame_counts, strict=False):
                    self._pending_inputs.append((row if is_full else row[:frame_count]).float())
                    if len(self._pending_inputs) == head.batch_size:
                        self.decode_pending()
            yield BatchStates(states, batch.frame_counts)

    def decode_pending(self) -> None:
        """Decode the queued rows."""
        if self.head and self._pending_inputs:
            self.texts += self.head.transcribe(self._pending_inputs, self.is_english)
            self._pending_inputs = []


def embed_utterances(
    entry: EncoderEntry,
    source: EncoderSource,
    other_taps: Sequence[str],
    metadata: dict[str, Any],
    is_english: bool,
    plans: Sequence[UtterancePlan],
) -> tuple[dict[View, NDArray[np.floating]], list[list[str]]]:
    """Return each view in its stored form, and the decoded text, if any, of each plan's chunks."""
    runner, head, _ = load_cached_encoder(entry, source, *other_taps)
    if runner.precision != metadata["precision"]:
        raise UserError(
            "Only some of the cluster's workers support bfloat16. Use workers with identical"
            " hardware, or set the encoder's precision."
        )
    transcriber = _ChunkTranscriber(runner, head, is_english)
    # A job may span several batches of the encoder. Pooling each separately bounds the memory.
    parts = [
        _compute_views(entry, metadata, transcriber, [plans[index] for index in indices])
        for indices in _group_into_jobs(runner, 1, plans)
    ]
    runner.run_on_device_thread(transcriber.decode_pending)
    texts = iter(transcriber.texts)
    hypotheses = [list(islice(texts, len(plan.chunks))) for plan in plans]
    if len(parts) == 1:
        return parts[0], hypotheses
    views = {view: np.concatenate([part[view] for part in parts], axis=1) for view in parts[0]}
    return views, hypotheses


def _compute_views(
    entry: EncoderEntry,
    metadata: dict[str, Any],
    transcriber: _ChunkTranscriber,
    plans: Sequence[UtterancePlan],
) -> dict[View, NDArray[np.floating]]:
    """Return each view of `plans` in its stored form, or no views if they are not stored."""
    runner, dtype = transcriber.runner, get_storage_dtype(entry)
    batches = runner.create_batches([chunk for plan in plans for chunk in _read_chunks(plan)])
    times = [
        UtteranceTimes(_compute_centers(runner.encoder, p), p.spans, p.instants) for p in plans
    ]

    def pool_batches() -> tuple[dict[View, torch.Tensor], torch.Tensor]:
        views = pooling.pool_states(transcriber.iter_states(batches), times)
        scales = copy_to_device(np.array(metadata["units"]), runner.device)[:, None, None]
        for view in views.keys() - {"normalised"}:
            views[view] /= scales
        views = {
            view: rows.new_empty(rows.shape, dtype=getattr(torch, dtype)).copy_(rows)
            for view, rows in views.items()
        }
        extremes = [value for rows in views.values() if rows.numel() for value in rows.aminmax()]
        finite = torch.stack(extremes).isfinite()  # a NaN propagates to both extremes
        return {view: rows.to("cpu", non_blocking=True) for view, rows in views.items()}, finite

    views, finite = runner.run_on_device_thread(pool_batches)
    if not all(finite.tolist()):  # tolist also waits for the asynchronous copies from a GPU
        if len(plans) > 1:  # embed each utterance separately, so the error names the right file
            for plan in plans:
                _compute_views(entry, metadata, transcriber, [plan])
        raise UserError(
            f"The encoder's states for {plans[0].audio} are not finite in {dtype}. Set its"
            " precision to float32; if it already is, the weights are corrupt."
        )
    return {view: rows.numpy() for view, rows in views.items() if plans[0].is_stored}
