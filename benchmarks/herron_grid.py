"""Benchmark the fairness study's phoneme probes against scikit-learn's logistic regression."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from knn import KNN_SETTINGS, measure_baseline, open_phone_vectors, read_token_count
from side_by_side import BenchmarkResult, open_layer_subset, start_workers, time_call
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from phonoprobe.config.params import read_default_params
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.io.tables import Tables, add_constant_columns, concatenate_tables
from phonoprobe.probes.design_batch import ABSENT_CLASS_LOGIT
from phonoprobe.probes.linear import LinearProbe, Scaler, TrainingSet
from phonoprobe.probes.logistic import ProbeScorer, TunedProbe
from phonoprobe.studies.fairness import group_probing, probe_grid
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.fairness_curves import build_f1_curves
from phonoprobe.studies.fairness.group_summary import build_group_summary
from phonoprobe.studies.fairness.knn import KnnDistances, measure_knn_distances
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors, limit_token_reader
from phonoprobe.studies.fairness.study_design import StudyDesign

PROBE_SETTINGS = read_default_params("fairness", FairnessProbeSettings)


def fit_baseline(training_set: TrainingSet, class_count: int, l2_penalty: float) -> LinearProbe:
    """Fit scikit-learn's model with its default solver and tolerance, in float32."""
    x, y, scaler = np.concatenate(training_set.blocks), training_set.y, StandardScaler()
    model = LogisticRegression(C=1 / l2_penalty, max_iter=1000).fit(scaler.fit_transform(x), y)
    weights = np.zeros((class_count, x.shape[1]), np.float32)
    intercepts = np.full(class_count, ABSENT_CLASS_LOGIT, np.float32)
    weights[model.classes_], intercepts[model.classes_] = model.coef_, model.intercept_
    scaling = Scaler(scaler.mean_.astype(np.float32), (1 / scaler.scale_).astype(np.float32))
    return LinearProbe(scaling, weights, intercepts)


def tune_baseline(
    training_set: TrainingSet, scorer: ProbeScorer, class_count: int, penalties: Sequence[float]
) -> TunedProbe:
    """Decrease the penalty until the validation score drops, as `tune_logistic_batch` does."""
    fits: list[TunedProbe] = []
    for penalty in sorted(penalties, reverse=True):
        probe = fit_baseline(training_set, class_count, penalty)
        fits.append(TunedProbe(probe, penalty, scorer(probe)))
        if len(fits) > 1 and fits[-1].score < fits[-2].score:
            break
    return max(fits, key=lambda fit: fit.score)


def select_solver(is_baseline: bool) -> AbstractContextManager[object]:
    """Return a context in which the probe grid uses scikit-learn's solver if `is_baseline`."""

    def fit_all(sets: Iterable[TrainingSet], count: int, penalty: float, device: str) -> list:
        return [fit_baseline(training_set, count, penalty) for training_set in sets]

    def tune_all(sets: list, scorers: list, count: int, penalties: list, device: str) -> list:
        return [tune_baseline(s, f, count, penalties) for s, f in zip(sets, scorers, strict=True)]

    if not is_baseline:
        return nullcontext()
    return patch.multiple(probe_grid, fit_logistic_batch=fit_all, tune_logistic_batch=tune_all)


def probe_layer(
    vectors: PhoneVectors, splits: pd.DataFrame, is_baseline: bool, layer: int
) -> Tables:
    """Run the library's probe grid at `layer`. `is_baseline` replaces only the solver."""
    reader, parts = limit_token_reader(vectors.create_reader(layer), PROBE_SETTINGS.tokens), []
    with select_solver(is_baseline):
        for variable, rows in splits.groupby("variable", sort=False):
            arguments = len(vectors.phonemes), PROBE_SETTINGS.strengths, rows.group.unique()
            grid = probe_grid.fit_probe_grid(reader, rows, *arguments)
            tables = probe_grid.score_probe_grid(reader, rows, vectors.phonemes, grid)
            parts.append(add_constant_columns(tables, variable=variable))
    return add_constant_columns(concatenate_tables(parts), layer=layer)


def probe_all_layers(vectors: PhoneVectors, splits: pd.DataFrame, is_baseline: bool) -> Tables:
    """Run `probe_layer` on every layer in parallel."""
    job = partial(probe_layer, vectors, splits, is_baseline)
    return concatenate_tables(map_jobs(job, range(vectors.store.n_layers), "Probing", "processes"))


def compute_diagnoses(
    vectors: PhoneVectors, design: StudyDesign, grid: Tables, knn: KnnDistances, is_baseline: bool
) -> pd.Series:
    """Return each group's diagnosis, refitting the best layers of `grid` with the same solver."""
    scores = grid["validation"]
    layers = scores.layer[scores.groupby("variable").validation_f1.idxmax()].unique()

    def probe_best_layer(layer: int) -> Tables:
        with select_solver(is_baseline):
            return group_probing.probe_layer(vectors, design, PROBE_SETTINGS, layer)

    tables = map_jobs(probe_best_layer, list(layers), "Diagnosing", "processes")
    probes = group_probing.select_best_layers(concatenate_tables(tables))
    settings = read_default_params("diagnosis", DiagnosisSettings)
    return build_group_summary(design, probes, knn, settings).diagnosis


def run_benchmark(
    data: Path, corpus: str, encoder: str, layers: int | Sequence[int] | None = None
) -> list[BenchmarkResult]:
    """Time both probe grids. The diagnoses and their KNN distances are not timed."""
    design, token_count = StudyDesign.load(data / "groups" / corpus), read_token_count(corpus)
    start_workers(probe_layer)
    with open_layer_subset(data, corpus, encoder, layers) as (store, output_directory):
        (baseline, baseline_seconds), (result, seconds) = (
            time_call(
                partial(probe_all_layers, open_phone_vectors(store, design), design.splits, flag)
            )
            for flag in (True, False)
        )
        vectors = open_phone_vectors(store, design)
        knn = measure_knn_distances(vectors, design, token_count, KNN_SETTINGS, output_directory)
        baseline_knn = measure_baseline(vectors, design, token_count)
        baseline_diagnoses = compute_diagnoses(
            vectors, design, baseline, baseline_knn, is_baseline=True
        )
        is_changed = baseline_diagnoses != compute_diagnoses(
            vectors, design, result, knn, is_baseline=False
        )
    expected, actual = (
        build_f1_curves(grid["speaker_f1"].merge(design.members)) for grid in (baseline, result)
    )
    change = (actual.f1 - expected.f1).abs()
    agreement = {
        "largest change in macro F1": change.max(),
        "mean change in macro F1": change.mean(),
        "diagnoses": len(is_changed),
        "diagnoses changed": is_changed.sum(),
    }
    return [BenchmarkResult("Herron's grid", baseline_seconds, seconds, agreement)]
