"""Check the CUDA path end to end and time it, with random weights and generated inputs.

Usage: python benchmarks/cuda.py [--device cpu] [--only TEXT]...

It needs no download. Every check runs even if another fails, and a failure sets the exit status.
"""

import math
import multiprocessing
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Literal
from unittest.mock import patch

import embedding
import numpy as np
import pandas as pd
import torch
import transformers
from decoding import TransformersRecognizer
from embedding import Corpus
from random_checkpoints import FACTORIES, generate_corpus, save_random_checkpoint
from side_by_side import BenchmarkResult, start_workers, time_call
from sonos_scale import simulate_store

from phonoprobe.audio import read_audio
from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import EncoderEntry, Precision
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.device import select_device
from phonoprobe.encoders.inference import BATCH_SECONDS
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.errors import UserError
from phonoprobe.execution.parallel import get_worker_count, map_jobs
from phonoprobe.finetuning.joint import FinetuningPlan, finetune_encoder
from phonoprobe.finetuning.schedule import JointSchedule, Schedule, WarmUpSchedule
from phonoprobe.finetuning.training_settings import LossWeights, TrainingSettings
from phonoprobe.finetuning.warm_up import warm_up_heads
from phonoprobe.pipeline.stage import run_stage
from phonoprobe.probes.logistic import select_solver_device
from phonoprobe.studies.fairness.group_probing import fit_layer_grids, probe_groups
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings, OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors, limit_token_reader
from phonoprobe.studies.fairness.probe_grid import fit_probe_grid
from phonoprobe.studies.fairness.study_design import StudyDesign

Check = Callable[[], Iterator[object]]  # yields the lines of its report, and raises on failure

CHECK_SECONDS = (0.5, 2.9, 3.0, 3.1, 3.2, 9.0, 24.0, 26.0)  # several share a padded batch
STATE_TOLERANCES: dict[Precision, float] = {"float32": 1e-3, "bfloat16": 0.1}
BATCH_TOLERANCE = 1e-6
F1_TOLERANCE = 0.005
PROBE_SETTINGS = read_default_params("fairness", FairnessProbeSettings)


def require_at_most(name: str, value: float, limit: float) -> str:
    """Return a line of the report, or raise if `value` exceeds `limit` or is NaN."""
    if not value <= limit:
        raise AssertionError(f"{name} is {value:.3g}, above the limit of {limit:g}")
    return f"{name}: {value:.3g} (limit {limit:g})"


def trim_corpus(corpus: Corpus, durations: tuple[float, ...]) -> Corpus:
    """Return the first recordings of `corpus`, each cut to one of `durations`."""
    utterances, phones = corpus[0][: len(durations)].assign(end=durations), corpus[1]
    limits = phones.utterance.map(utterances.set_index("utterance").end)
    return utterances, phones[phones.end <= limits]


def check_encoder(corpus: Corpus, model: str, precision: Precision) -> Iterator[str]:
    """Compare stored states and transcripts with transformers', and with those of other batches."""
    entry = EncoderEntry(model=model, precision=precision)
    utterances, phones = trim_corpus(corpus, CHECK_SECONDS)
    subset = utterances[1::2], phones[phones.utterance.isin(utterances.utterance[1::2])]
    with (
        embedding.keep_encoder_loaded(decode=True),
        embedding.embed_temporarily((utterances, phones), entry) as (store, _),
        embedding.embed_temporarily(subset, entry) as (subset_store, _),
    ):
        baseline = embedding.TransformersBaseline(entry)
        error = np.max([
            baseline.compute_store_error(store, row, baseline.compute_reference(row)[0])
            for row in utterances.itertuples()
        ])  # fmt: skip
        yield require_at_most("Relative error of states", error, STATE_TOLERANCES[precision])
        expected = store.layer(store.n_layers - 1, "utterance")[1::2]
        difference = subset_store.layer(store.n_layers - 1, "utterance") - expected
        change = float(np.linalg.norm(difference) / np.linalg.norm(expected))
        yield require_at_most("Relative change in other batches", change, BATCH_TOLERANCE)
        assert store.hypotheses is not None and subset_store.hypotheses is not None
        texts = store.hypotheses.text
        changed_count = sum(texts[1::2].to_numpy() != subset_store.hypotheses.text.to_numpy())
        yield require_at_most("Transcripts changed in other batches", changed_count, 0)
    if precision == "float32":  # random weights give near ties, which bfloat16 would break
        recognizer = TransformersRecognizer(model)
        waveforms = [read_audio(row.audio, row.start, row.end) for row in utterances.itertuples()]
        changed_count = sum(texts != list(map(recognizer.transcribe_waveform, waveforms)))
        yield f"Distinct transcripts: {texts.nunique()} of {len(texts)}"
        yield require_at_most("Transcripts that differ from transformers'", changed_count, 0)


def check_finetuning(corpus: Corpus, model: str, directory: Path) -> Iterator[str]:
    """Warm up the heads and train for two steps with every loss, in the default precision."""
    utterances, phones = trim_corpus(corpus, (3.0,) * 8)
    utterances = utterances.assign(speaker=list("ab" * 4))
    entry, settings = (
        EncoderEntry(model=model),
        read_default_params("finetuning.training", TrainingSettings),
    )
    warm_up = WarmUpSchedule(
        steps=2, batch=4, validate_every=2, head_rate=1e-3, patience=2, utterances=6,
        validation_utterances=2, decoder_width=64, xvector_width=16,
    )  # fmt: skip
    joint = JointSchedule(
        steps=2, batch=4, validate_every=2, head_rate=1e-3, encoder_rate=1e-4, dropout=True,
        processes=1,
    )  # fmt: skip
    warm_up_heads(utterances, entry, ["det-dat"], warm_up, settings, directory / "warm-up")
    weights = LossWeights(enhancing=0.5, adversarial=0.5, contrastive=0.5)
    schedule = Schedule(warm_up=warm_up, joint=joint)
    plan = FinetuningPlan(entry, "det-dat", weights, schedule, settings, directory / "warm-up")
    tables = finetune_encoder(plan, phones, directory / "model")
    yield require_at_most("Skipped steps", tables["schedule"].steps_skipped.item(), 0)
    before, after = (
        torch.nn.utils.parameters_to_vector(load_encoder(find_checkpoint(name)).model.parameters())
        for name in (model, str(directory / "model"))
    )
    change, loss = (after - before).abs().median().item(), tables["curve"].validation_loss.iloc[-1]
    if not (change > 0 and math.isfinite(loss)):
        raise AssertionError(f"The median weight changed by {change}, and the loss is {loss}")
    yield f"Precision {tables['schedule'].precision.item()}; median weight change {change:.2g}"


def fit_layer_on_cpu(vectors: PhoneVectors, design: StudyDesign, layer: int) -> None:
    """Fit the probes of `layer` as a worker process does without a GPU."""
    reader = limit_token_reader(vectors.create_reader(layer), PROBE_SETTINGS.tokens)
    for _, splits in design.splits.groupby("variable"):
        phoneme_count, groups = len(vectors.phonemes), splits.group.unique()
        fit_probe_grid(reader, splits, phoneme_count, PROBE_SETTINGS.strengths, groups)


def time_probes(directory: Path, design: StudyDesign) -> tuple[pd.Series, float, float]:
    """Return each cell's macro F1, and the seconds of the whole stage and of its fitting."""
    outliers = read_default_params("outliers", OutlierSettings)
    vectors = PhoneVectors(Embeddings(directory), design.phonemes.phone, outliers)
    start_workers(probe_groups, fit_layer_on_cpu)
    run_probes = partial(probe_groups, vectors, design, PROBE_SETTINGS, directory / "out")
    scores, stage_seconds = time_call(run_probes)
    start, layers = perf_counter(), range(vectors.store.n_layers)
    if select_solver_device() == "cuda":
        fit_layer_grids(vectors, design, PROBE_SETTINGS, layers, "cuda")
    else:
        list(map_jobs(partial(fit_layer_on_cpu, vectors, design), layers, "Fitting", "processes"))
    fit_seconds = perf_counter() - start
    f1 = scores.speaker_f1.groupby(["layer", "variable", "trained_on"]).f1.mean()
    return f1, stage_seconds, fit_seconds


def check_probes(directory: Path, speaker_count: int, layer_count: int) -> Iterator[object]:
    """Compare the fairness probes of simulated vectors on all CPU cores and on the device."""
    directory.mkdir()
    design = simulate_store(directory, speaker_count, layer_count)
    with (
        patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""),  # the child process inherits it
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
    ):
        expected, *cpu_timings = executor.submit(time_probes, directory, design).result()
    actual, *timings = time_probes(directory, design)
    tasks = ["Probing stage, with scoring", "Fitting the probe grid"]
    for task, cpu_seconds, seconds in zip(tasks, cpu_timings, timings, strict=True):
        size = f"{speaker_count} speakers × {layer_count} layers, {get_worker_count()} cores"
        yield BenchmarkResult(f"{task}, {size}", cpu_seconds, seconds, {})
    change = (actual - expected).abs().max(skipna=False)
    yield require_at_most("Largest change in macro F1", change, F1_TOLERANCE)


def list_checks(directory: Path, is_tiny: bool) -> dict[str, Check]:
    """Generate the recordings, and return the checks by name."""
    corpus, checks = generate_corpus(directory, 16, 27), dict[str, Check]()

    def get_model(family: str) -> str:
        if not (path := directory / family).exists():
            save_random_checkpoint(family, path, is_tiny)
        return str(path)

    def check_family(family: str, precision: Precision) -> Iterator[object]:
        return check_encoder(corpus, get_model(family), precision)

    def time_family(family: str) -> Iterator[object]:
        entry = EncoderEntry(model=get_model(family))
        return embedding.measure_embedding(corpus, entry, 0 if is_tiny else 10)

    for family in FACTORIES:
        for precision in STATE_TOLERANCES:
            checks[f"{family} in {precision}"] = partial(check_family, family, precision)
        checks[f"{family} speed"] = partial(time_family, family)
    checks["fine-tuning"] = lambda: check_finetuning(corpus, get_model("wav2vec2"), directory)
    checks["probes"] = partial(
        check_probes, directory / "store", *(30, 1) if is_tiny else (120, 16)
    )
    return checks


def main(device: Literal["cuda", "cpu"] = "cuda", only: list[str] | None = None) -> None:
    """With `--device cpu`, the models are tiny. ONLY selects the checks whose name contains it."""
    if select_device() != device:  # this also initializes CUDA, before `check_probes` hides it
        raise UserError(
            f"torch's device is {select_device()}, not {device}. To test this script without a GPU,"
            " pass `--device cpu` and set CUDA_VISIBLE_DEVICES to an empty string."
        )
    if device == "cpu":
        BATCH_SECONDS["cpu"] = 60  # a GPU's padded batches
    transformers.logging.disable_progress_bar()
    hardware = torch.cuda.get_device_name() if device == "cuda" else "no GPU"
    print(f"torch {torch.__version__}, {hardware}, {get_worker_count()} cores; random weights")
    failed_names = []
    with tempfile.TemporaryDirectory() as directory:
        for name, check in list_checks(Path(directory), device == "cpu").items():
            if only and not any(text in name for text in only):
                continue
            print(f"\n== {name}", flush=True)
            start = perf_counter()
            try:
                for line in check():
                    print(line, flush=True)
                print(f"Passed in {perf_counter() - start:.0f} s", flush=True)
            except Exception:
                print(traceback.format_exc(), flush=True)
                failed_names.append(name)
    if failed_names:
        raise SystemExit(f"Failed: {', '.join(failed_names)}")


if __name__ == "__main__":
    run_stage(main)
