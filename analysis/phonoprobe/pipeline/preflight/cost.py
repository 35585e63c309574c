"""A rough estimate of the time and disk space that pairs need on this machine."""

import shutil
import time
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.config.profile import Pair
from phonoprobe.embeddings.store import View
from phonoprobe.embeddings.writer import compute_compact_size
from phonoprobe.encoders.base import EncoderShape
from phonoprobe.encoders.device import has_bfloat16, select_device
from phonoprobe.encoders.registry import detect_family, get_encoder_shape
from phonoprobe.execution.parallel import get_worker_count
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.preflight.readiness import PreflightResult
from phonoprobe.pipeline.stored_rows import list_row_readers, read_stored_rows

DEFAULT_SHAPE = EncoderShape(layer_count=25, width=1024, stride=320)
PHONES_PER_SECOND = 8
PHONEME_COUNT = 39
TRAINING_UTTERANCE_SECONDS = 5
WHISPER_WINDOW_SECONDS = 30
WEIGHTS_PER_BLOCK = 18  # times width²: between a Transformer's 12 and a Conformer's 24
MATMUL_EFFICIENCY = 0.5  # the fraction of the measured matrix product rate that encoders reach
ALIGNMENT_CORE_SECONDS = 0.02  # to align and measure one second of audio
PROBING_CORE_SECONDS = 0.008  # to probe one channel of one layer


class Cost(NamedTuple):
    """Estimated wall time and disk space."""

    seconds: float
    byte_count: float

    def __str__(self) -> str:
        is_long = self.seconds > 7200
        duration = f"{self.seconds / 3600:.0f} h" if is_long else f"{self.seconds / 60 + 1:.0f} min"
        return f"{duration}, {self.byte_count / 1e9:.1f} GB"


def estimate_pair_costs(
    configuration: Configuration,
    preflight: PreflightResult,
    paths: ProfilePaths,
    pairs: Sequence[Pair],
) -> dict[Pair, Cost]:
    """Estimate the cost from audio of each of `pairs` whose corpus has a known size.

    Alignment and fine-tuning count toward the first pair that needs them.
    """
    costs: dict[Pair, Cost] = {}
    for pair in pairs:
        utterances = _find_utterances(configuration, preflight, paths, pair.corpus)
        if utterances is not None:
            is_trained = (paths.checkpoints / pair.encoder).exists()
            is_trained |= any(other.encoder == pair.encoder for other in costs)
            seconds, byte_count = _estimate_pair(
                configuration, preflight, paths, pair, utterances, is_trained
            )
            is_aligned = (paths.alignments / pair.corpus).exists()
            if not (is_aligned or any(other.corpus == pair.corpus for other in costs)):
                audio_seconds = (utterances.end - utterances.start).sum()
                seconds += ALIGNMENT_CORE_SECONDS * audio_seconds / get_worker_count()
            costs[pair] = Cost(seconds, byte_count)
    return costs


def format_total_cost(costs: dict[Pair, Cost]) -> str:
    """Return one sentence on the sum of `costs`, or "" if there are none."""
    if not costs:
        return ""
    return (
        f"Rough estimate for this machine: {Cost(*np.sum(list(costs.values()), axis=0))} of disk"
        f" ({shutil.disk_usage('.').free / 1e9:.0f} GB are free), besides model downloads."
    )


def _find_utterances(
    configuration: Configuration, preflight: PreflightResult, paths: ProfilePaths, corpus: str
) -> pd.DataFrame | None:
    """Return the utterances of `corpus`; before a download, equal ones of the stated total."""
    if corpus in preflight.utterances:
        return preflight.utterances[corpus]
    if (path := paths.manifests / corpus / "utterances.parquet").exists():
        return pd.read_parquet(path)
    if corpus in configuration.run.downloaded and (extent := configuration.sources[corpus].holds):
        speakers = np.arange(extent.utterances) % extent.speakers
        end = 3600 * extent.hours / extent.utterances
        return pd.DataFrame({"speaker": speakers, "start": 0.0, "end": end})
    return None


def _estimate_pair(
    configuration: Configuration,
    preflight: PreflightResult,
    paths: ProfilePaths,
    pair: Pair,
    utterances: pd.DataFrame,
    is_trained: bool,
) -> Cost:
    profile = configuration.run
    variant = profile.variants.get(pair.encoder)
    base = variant.encoder if variant else pair.encoder
    checkpoint, is_float32 = (
        preflight.checkpoints.get(base),
        profile.encoders[base].precision == "float32",
    )
    layer_count, width, stride = (checkpoint and get_encoder_shape(checkpoint)) or DEFAULT_SHAPE
    window = WHISPER_WINDOW_SECONDS if checkpoint and detect_family(checkpoint) == "whisper" else 0

    durations = utterances.end - utterances.start
    input_seconds = (window * np.ceil(durations / window) if window else durations).sum()
    dtype = "float32" if is_float32 else "float16"
    row_counts = _count_stored_rows(configuration, paths, pair, utterances)
    byte_count = compute_compact_size(row_counts, layer_count, width, dtype)
    weight_count = WEIGHTS_PER_BLOCK * width**2 * layer_count
    if variant and not is_trained:
        schedule = configuration.schedule
        pass_count = 3 * schedule.joint.steps * schedule.joint.batch  # backward costs two forward
        pass_count += schedule.warm_up.utterances // len(profile.finetuning.runs)
        training_seconds = pass_count * (window or TRAINING_UTTERANCE_SECONDS)
        input_seconds += training_seconds / schedule.joint.processes
        byte_count += 4 * weight_count

    operation_count = 2 * weight_count * input_seconds * SAMPLE_RATE / stride
    rate = _measure_matmul_rate(not is_float32 and has_bfloat16(select_device()))
    probing_seconds = PROBING_CORE_SECONDS * layer_count * width / get_worker_count()
    return Cost(operation_count / MATMUL_EFFICIENCY / rate + probing_seconds, byte_count)


def _count_stored_rows(
    configuration: Configuration, paths: ProfilePaths, pair: Pair, utterances: pd.DataFrame
) -> dict[View, int]:
    """Return the rows per view: exact once `select_rows` has run, and a rough bound before."""
    profile, settings = configuration.run, configuration.embedding
    if (paths.rows / pair.corpus).exists():
        return dict(read_stored_rows(profile, paths, *pair[:2])["view"].value_counts())
    durations = (utterances.end - utterances.start).groupby(utterances.speaker).sum()
    max_token_count = PHONEME_COUNT * (settings.tokens_per_phoneme or np.inf)
    phone_count = int((PHONES_PER_SECOND * durations).clip(upper=max_token_count).sum())
    counts = Counter[View]()
    if "fairness" in pair.studies:
        counts["normalised"] = phone_count
    if "fingerprint" in pair.studies:
        counts["plain"] = min(settings.phones, phone_count)
        counts["frame"] = min(settings.frames, phone_count)
        counts["utterance"] = len(utterances)
    if "manipulation" in list_row_readers(profile, *pair[:2]):
        effects = configuration.remedies
        counts["plain"] = min(counts["plain"] + 2 * effects.speakers * effects.tokens, phone_count)
    return counts


@cache
def _measure_matmul_rate(use_bfloat16: bool) -> float:
    """Measure the operations per second of a matrix product on the selected device."""
    dtype = torch.bfloat16 if use_bfloat16 else torch.float32
    matrix, best_seconds = torch.ones(1024, 1024, dtype=dtype, device=select_device()), np.inf
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        best_seconds = min(best_seconds, time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / best_seconds
