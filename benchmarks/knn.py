"""Benchmark the KNN distances against scikit-learn's PCA and NearestNeighbors."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import RootModel
from side_by_side import BenchmarkResult, open_layer_subset, start_workers, time_call
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from phonoprobe.config.params import read_default_params
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.io.tables import Tables, concatenate_tables
from phonoprobe.pipeline.stage import run_stage
from phonoprobe.studies.fairness.fairness_curves import build_knn_curves
from phonoprobe.studies.fairness.knn import (
    KnnDistances,
    KnnSample,
    draw_knn_samples,
    measure_knn_distances,
)
from phonoprobe.studies.fairness.measurement_settings import KnnSettings, OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors, Tokens
from phonoprobe.studies.fairness.study_design import StudyDesign

KNN_SETTINGS = read_default_params("knn", KnnSettings)
OUTLIER_SETTINGS = read_default_params("outliers", OutlierSettings)


def compute_baseline_distances(tokens: Tokens, k: int) -> list[tuple[float, float]]:
    """Return each phoneme's mean squared distance to the k nearest tokens, and to the mean."""
    scores = PCA(KNN_SETTINGS.variance_kept).fit_transform(StandardScaler().fit_transform(tokens.x))
    rows = []
    for phoneme in np.unique(tokens.y):
        phoneme_scores = scores[tokens.y == phoneme]
        nearest = NearestNeighbors(n_neighbors=k).fit(phoneme_scores).kneighbors()[0]
        rows.append(((nearest**2).mean(), phoneme_scores.var(axis=0).sum()))
    return rows


def measure_baseline_layer(vectors: PhoneVectors, samples: list[KnnSample], layer: int) -> Tables:
    """Return the `distances` and `half_distances` tables of `layer`."""
    reader, cache, rows, half_rows = vectors.create_reader(layer), {}, [], []
    half_k = min(KNN_SETTINGS.k, (samples[0].coverage.token_count - 1) // 2)
    for sample in samples:
        for speaker in sample.coverage.speakers:
            tokens = sample.create_reader(reader)(speaker)
            if (key := tokens.rows.tobytes()) not in cache:
                cache[key] = compute_baseline_distances(tokens, KNN_SETTINGS.k)
            if not sample.variable:
                distances = compute_baseline_distances(tokens.select_half(0), half_k)
                half_rows.append((layer, speaker, np.mean(distances, axis=0)[0]))
            for y, values in zip(sample.coverage.phonemes, cache[key], strict=True):
                rows.append((layer, sample.variable, speaker, vectors.phonemes[y], *values))
    columns = ["layer", "variable", "speaker", "phone", "knn", "to_mean"]
    return {
        "distances": pd.DataFrame(rows, columns=columns),
        "half_distances": pd.DataFrame(half_rows, columns=["layer", "speaker", "half_knn"]),
    }


def measure_baseline(
    vectors: PhoneVectors, design: StudyDesign, token_count: int | None
) -> KnnDistances:
    """Return scikit-learn's distances at every layer; the other tables are empty."""
    samples = draw_knn_samples(vectors, design, token_count, KNN_SETTINGS)
    job, layers = partial(measure_baseline_layer, vectors, samples), range(vectors.store.n_layers)
    return KnnDistances(**concatenate_tables(map_jobs(job, layers, "scikit-learn", "processes")))


def open_phone_vectors(store: Embeddings, design: StudyDesign) -> PhoneVectors:
    """Reopen `store` with empty caches, so that each timing includes its own reads."""
    return PhoneVectors(Embeddings(store.directory), design.phonemes.phone, OUTLIER_SETTINGS)


def read_token_count(corpus: str) -> int | None:
    """Return the `knn_tokens` of `corpus` in the default parameters."""
    return read_default_params(f"corpora.{corpus}.knn_tokens", RootModel[int | None]).root


def run_benchmark(
    data: Path, corpus: str, encoder: str, layers: int | Sequence[int] | None = None
) -> list[BenchmarkResult]:
    """Time both implementations on the stage outputs in `data`, including checkpoint files."""
    design, token_count = StudyDesign.load(data / "groups" / corpus), read_token_count(corpus)
    start_workers(compute_baseline_distances, measure_knn_distances)
    with open_layer_subset(data, corpus, encoder, layers) as (store, output_directory):
        baseline, baseline_seconds = time_call(
            partial(measure_baseline, open_phone_vectors(store, design), design, token_count)
        )
        arguments = open_phone_vectors(store, design), design, token_count, KNN_SETTINGS
        result, seconds = time_call(partial(measure_knn_distances, *arguments, output_directory))
    expected, actual = (
        build_knn_curves(distances.select_all_words().merge(design.members)).relative
        for distances in (baseline, result)
    )
    agreement = {"largest change in relative KNN distance": (actual / expected - 1).abs().max()}
    return [BenchmarkResult("KNN distances", baseline_seconds, seconds, agreement)]


def main(data: Path, corpus: str, encoder: str, layers: int | None = None) -> None:
    """DATA is a directory such as data/demo. LAYERS is a number of evenly spaced layers."""
    print(*run_benchmark(data, corpus, encoder, layers), sep="\n")


if __name__ == "__main__":
    run_stage(main)
