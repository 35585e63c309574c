"""Compare one encoder's results in bfloat16 with its results in float32."""

from pathlib import Path

import pandas as pd
from roll_targets import compute_peaks, is_inside_intervals

from phonoprobe.config.params import read_default_params
from phonoprobe.io.tables import Tables
from phonoprobe.pipeline.stage import run_stage
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.fairness_tables import build_pair_tables
from phonoprobe.studies.fairness.knn import KnnDistances
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.fairness.study_design import StudyDesign


def build_results(data: Path, corpus: str, encoder: str) -> Tables:
    """Return the fairness tables and the fingerprint peaks of one corpus and encoder."""
    tables = build_pair_tables(
        StudyDesign.load(data / "groups" / corpus),
        ProbeScores.load(data / "probes" / corpus / encoder),
        KnnDistances.load(data / "knn" / corpus / encoder),
        read_default_params("diagnosis", DiagnosisSettings),
    )
    scores = pd.read_parquet(data / "fingerprint" / corpus / encoder / "scores.parquet")
    baselines = pd.read_parquet(data / "baselines" / corpus / "scores.parquet")
    majority = baselines[baselines.probe == "majority"]
    return tables | {"peaks": compute_peaks(scores, majority, corpus)}


def main(data: Path, corpus: str, float32: str, bfloat16: str) -> None:
    """DATA contains a profile's stage outputs; FLOAT32 and BFLOAT16 name two of its encoders."""
    expected, actual = (build_results(data, corpus, encoder) for encoder in (float32, bfloat16))
    f1_error = (actual["f1"].f1 - expected["f1"].f1).abs()[expected["f1"].trained_on == ""]
    knn_error = (actual["knn"].relative / expected["knn"].relative - 1).abs()
    is_changed = actual["summary"].diagnosis != expected["summary"].diagnosis
    is_inside = is_inside_intervals(actual["peaks"], expected["peaks"])
    print("Largest change over groups, by layer")
    print("macro F1:", *f1_error.groupby(expected["f1"].layer).max().round(4))
    print("relative KNN distance:", *knn_error.groupby(expected["knn"].layer).max().round(4))
    outlier_count = (f1_error > 0.005).sum()
    print(
        f"Mean change in F1: {f1_error.mean():.4f}; over 0.005: {outlier_count} of {len(f1_error)}"
    )
    print(f"Diagnoses changed: {is_changed.sum()} of {len(is_changed)}")
    print(f"Peaks outside float32's interval: {(~is_inside).sum()} of {len(is_inside)}")


if __name__ == "__main__":
    run_stage(main)
