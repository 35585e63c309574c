"""Time embedding, from audio file to stored vectors, against transformers and ONNX Runtime."""

import gc
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from onnx_baseline import OnnxBaseline
from side_by_side import BenchmarkResult, time_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import EncoderEntry, Precision, Profile
from phonoprobe.embeddings import embedder
from phonoprobe.embeddings.extraction import embed_corpus
from phonoprobe.embeddings.pooling import find_frame_ranges
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.device import select_device
from phonoprobe.encoders.optimized.onednn import PackedLinear
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.errors import UserError
from phonoprobe.execution.parallel import get_worker_count, map_jobs
from phonoprobe.pipeline.stage import run_stage

Corpus = tuple[pd.DataFrame, pd.DataFrame]  # utterances and phones

DEFAULT_ENCODERS = (
    "whisper-tiny", "whisper-base", "whisper-small", "wav2vec2-base", "wav2vec2-conformer",
    "parakeet-ctc",
)  # fmt: skip
DURATIONS_SECONDS = (3, 25)
FRAME_SECONDS, LENGTH_COUNT = 0.02, 16  # excerpts have this many lengths, one frame apart
ATTENTION_BACKENDS = [  # torch's default; `EncoderRunner` disables the last for the process
    SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH,
    SDPBackend.CUDNN_ATTENTION,
]  # fmt: skip


class TransformersBaseline:
    """transformers' unmodified float32 encoder, called on one recording at a time."""

    def __init__(self, entry: EncoderEntry) -> None:
        self.encoder = load_encoder(find_checkpoint(entry.model, entry.revision))
        self.device = select_device()
        self.encoder.model.requires_grad_(False).to(self.device)

    def load_inputs(self, row: Any) -> dict[str, torch.Tensor]:
        """Read and preprocess the utterance `row`."""
        inputs = self.encoder.preprocess(read_audio(row.audio, row.start, row.end))
        return {name: value.to(self.device) for name, value in inputs.items()}

    @torch.inference_mode()
    def compute_states(self, inputs: Mapping[str, torch.Tensor]) -> Sequence[torch.Tensor]:
        """Return the hidden states, after the device has finished computing them."""
        states = self.encoder.model(**inputs, output_hidden_states=True).hidden_states
        states[-1][0, 0, 0].item()
        return states

    def time_forward_passes(self, inputs: Sequence[Mapping[str, torch.Tensor]]) -> float:
        """Return the seconds of the forward passes alone, with torch's default settings."""
        torch.set_num_threads(get_worker_count())
        torch_defaults = torch.backends.cudnn.flags(enabled=True, allow_tf32=True)
        with torch_defaults, sdpa_kernel(ATTENTION_BACKENDS):
            return sum(time_call(partial(self.compute_states, item))[1] for item in inputs)

    def compute_reference(self, row: Any) -> tuple[list[NDArray], int]:
        """Return the states of the utterance `row`, and the operation count of their products."""
        inputs = self.load_inputs(row)
        torch.set_num_threads(get_worker_count())
        exact_convolutions = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        counter = FlopCounterMode(display=False)
        with exact_convolutions, sdpa_kernel(SDPBackend.MATH), counter:
            states = self.encoder.model(**inputs, output_hidden_states=True).hidden_states
        return [state[0].cpu().numpy() for state in states], counter.get_total_flops()

    def compute_store_error(self, store: Embeddings, row: Any, states: Sequence[NDArray]) -> float:
        """Compare the stored frames of the utterance `row` with its reference `states`."""
        encoder, rows = self.encoder, np.flatnonzero(store.frames.utterance == row.utterance)
        instants = np.rint((store.frames.time.to_numpy()[rows] - row.start) * SAMPLE_RATE)
        frame_count = encoder.count_frames(round((row.end - row.start) * SAMPLE_RATE))
        centers = encoder.first_frame_center + encoder.stride * np.arange(frame_count)
        frames = find_frame_ranges(centers, np.c_[instants, instants])[0][:, 0]
        actual = [store.layer(layer, "frame", rows) for layer in range(store.n_layers)]
        return compute_state_error(actual, [state[frames] for state in states])


def compute_state_error(actual: Sequence[NDArray], expected: Sequence[NDArray]) -> float:
    """Return the largest relative error, but for the last state, which transformers may norm."""
    pairs = zip(actual[:-1], expected[:-1], strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


@contextmanager
def keep_encoder_loaded(decode: bool) -> Iterator[None]:
    """Make successive calls of `embed_corpus` share a loaded encoder, with its head if `decode`."""
    with ExitStack() as stack:
        load = Mock(wraps=cache(embedder.load_cached_encoder.__wrapped__), cache_clear=Mock())
        stack.enter_context(patch.object(embedder, "load_cached_encoder", load))
        if not decode:
            stack.enter_context(patch.object(embedder, "load_head", return_value=None))
        yield


@contextmanager
def embed_temporarily(corpus: Corpus, entry: EncoderEntry) -> Iterator[tuple[Embeddings, float]]:
    """Yield a temporary store of `corpus`, and the seconds that `embed_corpus` took."""
    settings = read_default_params("embedding", EmbeddingSettings)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name, "embeddings")
        gc.collect()
        _, seconds = time_call(partial(embed_corpus, *corpus, entry, settings, directory))
        yield Embeddings(directory), seconds


def measure_matmul_rate(precision: str) -> float:
    """Return the FLOP rate of a large matrix product on all cores, as the best of 4 trials."""
    device, dtype = select_device(), getattr(torch, precision)
    size, job_count = (1024, get_worker_count()) if device == "cpu" else (8192, 1)
    x = torch.randn(size, size, device=device, dtype=dtype)
    product = PackedLinear(x, None, dtype)

    def run_products(_: int) -> list[float]:
        return [product(x)[0, 0].item() for _ in range(10)]

    seconds = min(
        time_call(lambda: list(map_jobs(run_products, range(job_count), "")))[1] for _ in range(4)
    )
    return 10 * job_count * 2 * size**3 / seconds


def create_excerpts(corpus: Corpus, seconds: int, count: int) -> Corpus:
    """Return `count` excerpts of about `seconds`. Their durations vary, as in real corpora.

    Each excerpt has a unique speaker, so that the per-speaker token limit skips no writes.
    """
    utterances, phones = corpus
    first_ends = utterances.utterance.map(phones.groupby("utterance").end.min()) - utterances.start
    sources = utterances[(utterances.end - utterances.start > seconds + 1) & (first_ends < 2)]
    if sources.empty:
        raise UserError(f"Choose a corpus with recordings of over {seconds + 1} s.")
    indices = np.arange(count)
    rows = sources.iloc[indices % len(sources)].reset_index(drop=True)
    rows["end"] = rows.start + seconds + FRAME_SECONDS * (indices % LENGTH_COUNT - 4)
    rows["speaker"] = indices.astype(str)
    limits = rows[["utterance"]].assign(excerpt=rows.speaker, limit=rows.end)
    spans = limits.merge(phones, on="utterance").query("end <= limit").reset_index(drop=True)
    spans = spans.assign(utterance=spans.excerpt)[phones.columns]
    return rows.assign(utterance=rows.speaker), spans


def measure_embedding(
    corpus: Corpus,
    entry: EncoderEntry,
    budget: float,
    onnx: OnnxBaseline | None = None,
    round_count: int = 1,
) -> Iterator[BenchmarkResult]:
    """Yield a result per duration, against the faster of transformers and `onnx`.

    Each side's time is its best in `round_count` interleaved rounds of about `budget` seconds. No
    side decodes, and no timing includes loading the model or its first pass.
    """
    baseline, worker_count = TransformersBaseline(entry), get_worker_count()
    with keep_encoder_loaded(decode=False):
        warm_up = create_excerpts(corpus, DURATIONS_SECONDS[0], 1)
        with embed_temporarily(warm_up, entry) as (store, _):
            precision = store.metadata["precision"]
        if onnx:
            onnx.compute_states(baseline.load_inputs(next(warm_up[0].itertuples())))
        for seconds in DURATIONS_SECONDS:
            sample = create_excerpts(corpus, seconds, LENGTH_COUNT)
            first = next(sample[0].itertuples())
            expected, operation_count = baseline.compute_reference(first)
            rate = measure_matmul_rate(precision)
            pass_seconds = operation_count / rate
            if baseline.device == "cuda":  # cuDNN selects its algorithms once per input length
                inputs = list(map(baseline.load_inputs, sample[0].itertuples()))
                baseline.time_forward_passes(inputs)
                pass_seconds = baseline.time_forward_passes(inputs) / len(inputs)
                with embed_temporarily(sample, entry):
                    pass
            count = worker_count * max(1, round(budget / pass_seconds / worker_count))
            excerpts = create_excerpts(corpus, seconds, count)
            inputs = list(map(baseline.load_inputs, excerpts[0].itertuples()))
            rounds, errors = [], {}
            for _ in range(round_count):
                rounds.append(timings := {"transformers": baseline.time_forward_passes(inputs)})
                if onnx:
                    states, timings["ONNX Runtime"] = onnx.time_forward_passes(inputs)
                    errors["ONNX Runtime"] = compute_state_error(states, expected)
                with embed_temporarily(excerpts, entry) as (store, timings["phonoprobe"]):
                    errors["phonoprobe"] = baseline.compute_store_error(store, first, expected)
            timings = pd.DataFrame(rounds).min().to_dict()
            optimized_seconds = timings.pop("phonoprobe")
            audio_seconds = (excerpts[0].end - excerpts[0].start).sum()
            is_padded = baseline.encoder.padding == "fixed"
            pass_count = count if is_padded else audio_seconds / (first.end - first.start)
            metrics = {
                "audio seconds per second": audio_seconds / optimized_seconds,
                "fraction of the matrix-product rate": (
                    operation_count * pass_count / optimized_seconds / rate
                ),
                **{f"speedup over {name}": t / optimized_seconds for name, t in timings.items()},
                **{f"relative error of {name}'s states": error for name, error in errors.items()},
            }
            task = f"Embedding in {precision}, {Path(entry.model).name}, {count} × {seconds} s"
            yield BenchmarkResult(task, min(timings.values()), optimized_seconds, metrics)


def run_benchmark(
    data: Path,
    corpus: str = "speech-accent-archive",
    encoders: Sequence[str] = (),
    precision: Precision = "float32",
    budget: float = 2,
    onnx_directory: Path | None = None,
    round_count: int = 1,
) -> list[BenchmarkResult]:
    """Time `encoders`, which are keys of the `open` profile, or else `DEFAULT_ENCODERS`.

    `onnx_directory` keeps the exported models (5.6 GB for all six) for the next run.
    """
    utterances = pd.read_parquet(data / "manifests" / corpus / "utterances.parquet")
    phones = pd.read_parquet(data / "alignments" / corpus / "phones.parquet")
    entries = read_default_params("profiles.open", Profile).encoders
    results: list[BenchmarkResult] = []
    for name in encoders or DEFAULT_ENCODERS:
        entry = entries[name].model_copy(update={"precision": precision})
        checkpoint = find_checkpoint(entry.model, entry.revision)
        with tempfile.TemporaryDirectory() as directory:
            cache_directory, is_cpu = onnx_directory or Path(directory), select_device() == "cpu"
            onnx = OnnxBaseline(checkpoint, cache_directory) if is_cpu else None
            results += measure_embedding((utterances, phones), entry, budget, onnx, round_count)
    return results


def main(
    data: Path,
    corpus: str = "speech-accent-archive",
    encoder: list[str] | None = None,
    precision: Precision = "float32",
    budget: float = 2,
    onnx_directory: Path | None = None,
    round_count: int = 1,
) -> None:
    """DATA contains a profile's stage outputs. Each baseline runs for about BUDGET seconds."""
    print(
        *run_benchmark(data, corpus, encoder or (), precision, budget, onnx_directory, round_count),
        sep="\n",
    )


if __name__ == "__main__":
    run_stage(main)
