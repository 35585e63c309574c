"""Synthetic result tables with known effects."""

from itertools import product

import numpy as np
import pandas as pd

from phonoprobe.io.tables import read_csvs, write_csv, write_csvs
from phonoprobe.studies.claims.claim_evaluation import evaluate_claims
from phonoprobe.studies.fingerprint.architecture_tests import StatisticsSettings
from tests.project import ROOT

STATISTICS = StatisticsSettings(resamples=100, min_models=3, seed=0)
CLAIMS = ROOT / "data/published/claims.csv"
COMPARISON = {"corpus": "speech", "variable": "first_language"}


def _create_estimate_columns(name, value, half_width):
    return {name: value, f"{name}_low": value - half_width, f"{name}_high": value + half_width}


def create_fake_results(transformers=3, conformers=0, variants=0, generated=False):
    """Give Hindi speakers an F1 gap of 0.05 (0.1 in Conformers), bias and last-layer variance."""
    architectures = ["transformer"] * transformers + ["conformer"] * conformers
    encoders = [
        {"encoder": f"e{n}", "base": "", "run": "", "family": "f", "architecture": architecture}
        for n, architecture in enumerate(architectures)
    ]
    encoders += [
        encoders[0] | {"encoder": f"v{n}", "base": "e0", "run": "ctc"} for n in range(variants)
    ]
    summary, layers, phonemes = [], [], []
    for (n, encoder), group in product(enumerate(encoders), ("english", "hindi")):
        is_hindi = group == "hindi"
        labels = COMPARISON | {"encoder": encoder["encoder"], "group": group}
        gap = is_hindi * (0.05 * (1 + (encoder["architecture"] == "conformer")) + 0.001 * n)
        summary.append(
            labels
            | {"reference": "english", "best_layer": 0, "macro_f1": 1 - gap, "confidence": 0.95}
            | {"diagnosis": "bias" if is_hindi else "reference"}
            | {"shared_f1_difference": -gap, "shared_bias": 0.04, "shared_knn_ratio": 1}
            | _create_estimate_columns("f1_difference", -gap, 0.01)
            | _create_estimate_columns("in_domain_gain", 0.045, 0.005)
            | _create_estimate_columns("f1_difference_bias", -0.04, 0.01)
            | _create_estimate_columns("f1_difference_variance", 0.04 - gap, 0.01)
            | _create_estimate_columns("knn_ratio", 1, 0.01)
        )
        for layer in (0, 1):
            knn = 1 + 0.1 * is_hindi * layer
            distances = {"knn": knn, "relative": knn, "relative_sem": 0.01 * knn}
            layers.append(labels | {"layer": layer, "trained_on": "", "f1": 1 - gap} | distances)
        noise = np.random.default_rng(n).normal(0, 0.02, 6)
        phonemes += [
            labels | {"layer": 0, "phone": f"P{p}", "f1": 0.1 * p + noise[p], "knn": 9 - p}
            for p in range(6)
        ]
    summary, layers = pd.DataFrame(summary), pd.DataFrame(layers)
    keys = [*COMPARISON, "encoder"]
    return {
        "summary": summary,
        "inputs": {
            "corpora": pd.DataFrame([{"corpus": "speech", "generated": generated}]),
            "encoders": pd.DataFrame(encoders).assign(training="recognition"),
        },
        "fairness": {
            "settings": pd.DataFrame(
                [{"f1_margin": 0.02, "distance_margin": 0.03, "min_knn_speakers": 5}]
            ),
            "f1": layers,
            "knn": layers,
            "knn_speakers": summary[[*keys, "group"]].assign(measured=30),
            "gaps": summary[keys].drop_duplicates().assign(layer=0, gap=5),
            "phonemes": pd.DataFrame(phonemes),
        },
    }


def evaluate_fake_results(tables, directory, speaker_tables=None):
    """Run `evaluate_claims` on `tables`, and index each result by its first column."""
    tables = {"published": read_csvs(ROOT / "data/results/demo/published")} | tables
    write_csv(tables.pop("summary"), directory / "summary.csv")
    for name, study_tables in tables.items():
        write_csvs(study_tables, directory / name)
    results = evaluate_claims(CLAIMS, directory, STATISTICS, speaker_tables)
    return {name: table.set_index(table.columns[0]) for name, table in results.items()}
