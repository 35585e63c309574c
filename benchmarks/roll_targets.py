"""Time the 28 targets of Roll et al. against one Adam-trained probe per target and layer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from side_by_side import BenchmarkResult, open_layer_subset, start_workers, time_call
from sklearn.preprocessing import StandardScaler

from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.io.tables import Tables, concatenate_tables
from phonoprobe.pipeline.target_settings import read_corpus_targets
from phonoprobe.probes.linear import Matrix
from phonoprobe.probes.mlp import BATCH_SIZE, EARLY_STOPPING_EPOCHS, LEARNING_RATE, MAX_EPOCHS
from phonoprobe.studies.fingerprint.encoder_fingerprints import (
    CorpusBootstrap,
    compute_encoder_fingerprint,
)
from phonoprobe.studies.fingerprint.encoder_probing import ProbeRun, probe_layer
from phonoprobe.studies.fingerprint.layer_curves import (
    compute_bootstrap_curves,
    draw_speaker_weights,
)
from phonoprobe.studies.fingerprint.probe_tasks import (
    FingerprintProbeSettings,
    ProbeTask,
    RowIndices,
    plan_probe_tasks,
)
from phonoprobe.studies.fingerprint.task_scoring import compute_speaker_sums, score_task

SETTINGS = read_default_params("fingerprint.probes", FingerprintProbeSettings)
RESAMPLE_COUNT = 1000


def fit_adam_probe(x: list[torch.Tensor], y: list[torch.Tensor], class_count: int) -> Matrix:
    """Return the best epoch's test outputs. `x` and `y` are training, validation and test."""
    model = torch.nn.Linear(x[0].shape[1], class_count or 1)
    compute_loss = torch.nn.CrossEntropyLoss() if class_count else torch.nn.MSELoss()
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    min_loss, unimproved_count = np.inf, 0
    for _ in range(MAX_EPOCHS):
        for batch in torch.randperm(len(x[0])).split(BATCH_SIZE):
            optimizer.zero_grad()
            compute_loss(model(x[0][batch]), y[0][batch]).backward()
            optimizer.step()
        with torch.no_grad():
            if (loss := compute_loss(model(x[1]), y[1]).item()) < min_loss:
                min_loss, unimproved_count, outputs = loss, 0, model(x[2])
            elif (unimproved_count := unimproved_count + 1) == EARLY_STOPPING_EPOCHS:
                break
    return outputs.numpy()


def standardize_fold(x: Matrix, fold: tuple[RowIndices, ...]) -> list[torch.Tensor]:
    scaler = StandardScaler().fit(x[fold[0]])
    return [torch.from_numpy(scaler.transform(x[rows])) for rows in fold]


def split_task_by_target(task: ProbeTask) -> list[ProbeTask]:
    if task.class_count:
        return [task]
    return [replace(task, targets=[name], y=task.y[:, [n]]) for n, name in enumerate(task.targets)]


def probe_layer_with_adam(directory: Path, tasks: list[ProbeTask], layer: int) -> Tables:
    torch.set_num_threads(1)
    torch.manual_seed(layer)
    scores = []
    for task in tasks:
        x = Embeddings(directory).layer(layer, task.view, task.rows)
        inputs = [standardize_fold(x, fold) for fold in task.folds]
        for subtask in split_task_by_target(task):
            labels = [[torch.from_numpy(subtask.y[rows]) for rows in fold] for fold in task.folds]
            fit = partial(fit_adam_probe, class_count=task.class_count)
            predictions = np.concatenate(list(map(fit, inputs, labels)))
            scores.append(compute_speaker_sums(predictions, subtask))
    return {"scores": pd.concat(scores).assign(probe="main", layer=layer)}


def compute_peaks(scores: pd.DataFrame, majority: pd.DataFrame, corpus: str) -> pd.DataFrame:
    """Return each feature's peak and its interval, computed as in the pipeline."""
    weights = draw_speaker_weights(scores.speaker, corpus, RESAMPLE_COUNT, seed=0)
    chance = compute_bootstrap_curves(majority.assign(layer=0), weights)
    corpora = {corpus: CorpusBootstrap(weights, chance)}
    return compute_encoder_fingerprint({corpus: scores}, corpora).tables["fingerprints"]


def is_inside_intervals(actual: pd.DataFrame, expected: pd.DataFrame) -> pd.Series:
    return actual.position.between(expected.position_low - 1e-9, expected.position_high + 1e-9)


def run_benchmark(
    data: Path, corpus: str, encoder: str, layers: int | Sequence[int] | None = None
) -> list[BenchmarkResult]:
    """Time both implementations on the same rows and folds, without the control probes."""
    targets = read_corpus_targets(Manifest.load(data / "manifests" / corpus), corpus, None)
    acoustics = pd.read_parquet(data / "acoustics" / corpus / "acoustics.parquet")
    start_workers(probe_layer_with_adam)
    with open_layer_subset(data, corpus, encoder, layers) as (embeddings, _):
        tasks, _ = plan_probe_tasks(embeddings, acoustics, targets, SETTINGS)
        runs = [ProbeRun("main", SETTINGS.probe, tasks, None)]
        jobs = (
            partial(probe_layer_with_adam, embeddings.directory, tasks),
            partial(probe_layer, embeddings.directory, runs, SETTINGS),
        )
        indices = range(embeddings.n_layers)
        (baseline, baseline_seconds), (optimized, optimized_seconds) = (
            time_call(partial(concatenate_tables, map_jobs(job, indices, "Probing", "processes")))
            for job in jobs
        )
    majority = pd.concat(score_task(task.y, task, "majority", SETTINGS) for task in tasks)
    expected, actual = (
        compute_peaks(tables["scores"], majority, corpus) for tables in (baseline, optimized)
    )
    is_inside = is_inside_intervals(actual, expected)
    agreement = {
        "targets": sum(len(task.targets) for task in tasks),
        "peaks": len(is_inside),
        "peaks outside the baseline's interval": (~is_inside).sum(),
    }
    measures = ["position", "strength"]
    differences = (actual[measures] - expected[measures]).set_axis(actual.feature)
    for feature, difference in differences.position[~is_inside.to_numpy()].items():
        agreement[f"{feature} peak minus the baseline's"] = difference
    for feature, difference in differences.strength.items():
        agreement[f"best {feature} score minus the baseline's"] = difference
    return [BenchmarkResult("Roll's targets", baseline_seconds, optimized_seconds, agreement)]
