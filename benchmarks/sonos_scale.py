"""Measure the fairness study's time and peak memory on simulated vectors at Sonos scale.

The group sizes are synthetic; only the totals are those of Herron et al.
"""

import json
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from side_by_side import time_call

from phonoprobe.config.params import read_default_params
from phonoprobe.corpora.manifest import build_dropped_table
from phonoprobe.embeddings.store import FORMAT_VERSION, METADATA_FILE_NAME, Embeddings
from phonoprobe.execution.parallel import get_worker_count
from phonoprobe.pipeline.stage import run_stage
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.fairness_tables import build_pair_tables
from phonoprobe.studies.fairness.group_probing import probe_groups
from phonoprobe.studies.fairness.knn import measure_knn_distances
from phonoprobe.studies.fairness.measurement_settings import (
    FairnessProbeSettings,
    KnnSettings,
    OutlierSettings,
)
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors
from phonoprobe.studies.fairness.speaker_groups import Variable
from phonoprobe.studies.fairness.speaker_splits import GroupSettings
from phonoprobe.studies.fairness.study_design import StudyDesign, build_study_design

SPEAKER_COUNT, PHONEME_COUNT, WIDTH = 1038, 25, 1024
TOKEN_COUNT, STORED_TOKEN_COUNT = 30, 34  # the surplus allows for outlier removal
DIALECT_FRACTIONS = {"native": 0.7, "latino": 0.15, "asian": 0.15}


def simulate_store(directory: Path, speakers: int, layers: int) -> StudyDesign:
    """Write a store in which no group differs to `directory`, and return its design."""
    rng = np.random.default_rng(0)
    speaker_table = pd.DataFrame(
        {
            "speaker": [f"s{n}" for n in range(speakers)],
            "gender": rng.choice(["female", "male"], speakers),
            "dialect": rng.choice(
                list(DIALECT_FRACTIONS), speakers, p=list(DIALECT_FRACTIONS.values())
            ),
        }
    )
    y, rank = np.divmod(np.arange(PHONEME_COUNT * STORED_TOKEN_COUNT), STORED_TOKEN_COUNT)
    speaker_phones = pd.DataFrame(
        {"phone": [f"P{n}" for n in y], "rank": rank, "word_index": range(len(y))}
    )
    utterances = speaker_table[["speaker"]].assign(utterance=speaker_table.speaker)
    phones = utterances.merge(speaker_phones, how="cross").assign(word="word", start=0.0, end=0.1)
    phones.to_parquet(directory / "phones.parquet")

    std = np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.4  # a few directions dominate
    rotation = np.linalg.qr(rng.standard_normal((WIDTH, WIDTH), np.float32))[0]
    means = 0.13 * rng.standard_normal((PHONEME_COUNT, WIDTH), np.float32)
    header = {"descr": "<f2", "fortran_order": False, "shape": (layers, len(phones), WIDTH)}
    with (directory / "normalised.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(speakers * layers):
            x = means[y] + rng.standard_normal((len(y), WIDTH), np.float32)
            file.write((x * std @ rotation).astype("<f2").tobytes())
    metadata = {"format": FORMAT_VERSION, "model": "simulated", "layers": layers}
    (directory / METADATA_FILE_NAME).write_text(json.dumps(metadata))
    variables = {"gender": Variable(), "dialect": Variable()}
    settings = read_default_params("groups", GroupSettings)
    phones = phones.drop(columns="speaker")
    return build_study_design(
        utterances, speaker_table, phones, build_dropped_table([]), variables, settings
    )


@contextmanager
def monitor_memory() -> Iterator[list[int]]:
    """Yield a growing list of samples of the resident bytes of this process and its workers."""
    samples, done, process = [0], threading.Event(), psutil.Process()

    def sample_memory() -> None:
        while not done.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(p.memory_info().rss for p in [process, *process.children(True)]))

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


def run_benchmark(layers: int = 2, speakers: int = SPEAKER_COUNT) -> dict[str, object]:
    """Return each step's seconds, the peak memory and the diagnoses. Writes 1.8 GB per layer."""
    with tempfile.TemporaryDirectory() as name:
        directory, output_directory = Path(name), Path(name) / "out"
        design = simulate_store(directory, speakers, layers)
        outliers = read_default_params("outliers", OutlierSettings)
        vectors = PhoneVectors(Embeddings(directory), design.phonemes.phone, outliers)
        probe_settings = read_default_params("fairness", FairnessProbeSettings)
        knn_settings = read_default_params("knn", KnnSettings)
        diagnosis_settings = read_default_params("diagnosis", DiagnosisSettings)
        with monitor_memory() as samples:
            probes, probe_seconds = time_call(
                lambda: probe_groups(vectors, design, probe_settings, output_directory)
            )
            knn, knn_seconds = time_call(
                lambda: measure_knn_distances(
                    vectors, design, TOKEN_COUNT, knn_settings, output_directory
                )
            )
            results, table_seconds = time_call(
                lambda: build_pair_tables(design, probes, knn, diagnosis_settings)
            )
    return {
        "speakers": speakers,
        "layers": layers,
        "workers": get_worker_count(),
        "probe seconds": round(probe_seconds),
        "KNN seconds": round(knn_seconds),
        "table seconds": round(table_seconds),
        "peak GB": round(max(samples) / 1e9, 2),
        "balanced macro F1": round(results["summary"].macro_f1.mean(), 2),
        "diagnoses": results["summary"].set_index("group").diagnosis.to_dict(),
    }


def main(layers: int = 2, speakers: int = SPEAKER_COUNT) -> None:
    """Each worker processes one layer, so memory peaks when LAYERS equals the worker count."""
    for name, value in run_benchmark(layers, speakers).items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    run_stage(main)
