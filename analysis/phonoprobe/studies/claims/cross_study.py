"""Relate Herron et al.'s measures at the last layer to each encoder's architecture and peaks."""

import pandas as pd

from phonoprobe.io.tables import Tables
from phonoprobe.studies.claims.claim_rule import CONFIDENCE_LEVEL
from phonoprobe.studies.claims.row_selection import select_last_layer, select_trained_encoders
from phonoprobe.studies.fairness.fairness_curves import compute_f1_gaps
from phonoprobe.studies.fingerprint.architecture_tests import (
    StatisticsSettings,
    describe_insufficient_models,
)
from phonoprobe.studies.fingerprint.probe_targets import FEATURES
from phonoprobe.studies.statistics import Estimate, compute_welch_difference

COMPARISON_KEYS = ["encoder", "corpus", "variable"]
OUTCOMES = ["last_gap", "best_gap", "last_spread"]


def build_cross_study_tables(
    fairness: Tables, fingerprint: Tables, settings: StatisticsSettings
) -> Tables:
    """Build the `joined_*` tables, or none if no groups were compared.

    `fairness` has the tables of `inputs/` and `fairness/`.
    """
    encoders = select_trained_encoders(fairness["encoders"])
    if "f1" not in fairness or not fairness["f1"].encoder.isin(encoders.encoder).any():
        return {}
    comparisons = _compute_group_ranges(fairness).merge(encoders.encoder)
    # A range between groups depends on the speakers, so all models must share each comparison.
    counts = comparisons.groupby(["corpus", "variable"]).encoder.transform("nunique")
    shared = comparisons[counts == counts.max()]
    peaks = fingerprint.get("peaks", pd.DataFrame(columns=["model", *FEATURES])).set_index("model")
    models = (
        encoders[["encoder", "family", "architecture"]]
        .join(shared.groupby("encoder")[OUTCOMES].mean(), on="encoder", how="inner")
        .join(peaks[list(FEATURES)], on="encoder")
    )
    tests = pd.DataFrame(_contrast_architectures(models, name, settings) for name in OUTCOMES)
    return {"joined_comparisons": comparisons, "joined_models": models, "joined_tests": tests}


def _compute_group_ranges(fairness: Tables) -> pd.DataFrame:
    """Compute the F1 gap and the range of KNN distance between the extreme groups, in percent."""
    last_gaps = pd.concat(
        compute_f1_gaps(f1, f1.drop_duplicates("variable")).assign(encoder=encoder, corpus=name)
        for (encoder, name), f1 in select_last_layer(fairness["f1"]).groupby(["encoder", "corpus"])
    )
    table = last_gaps.set_index(COMPARISON_KEYS).gap.to_frame("last_gap")
    table["best_gap"] = fairness["gaps"].set_index(COMPARISON_KEYS).gap
    if "knn" in fairness:
        distances = select_last_layer(fairness["knn"]).groupby(COMPARISON_KEYS).knn
        ranges = 100 * (distances.max() / distances.min() - 1)
        table["last_spread"] = ranges[distances.count() > 1]
    return table.reindex(columns=OUTCOMES).reset_index()


def _contrast_architectures(
    models: pd.DataFrame, outcome: str, settings: StatisticsSettings
) -> dict[str, object]:
    """Compute Conformers minus Transformers, with Welch's interval if there are enough models."""
    conformers = models[outcome][models.architecture == "conformer"].dropna()
    transformers = models[outcome][models.architecture == "transformer"].dropna()
    reason = describe_insufficient_models(len(conformers), len(transformers), settings)
    difference = compute_welch_difference(conformers, transformers, CONFIDENCE_LEVEL)
    return {
        "outcome": outcome, "conformers": len(conformers), "transformers": len(transformers),
        "conformer": conformers.mean(), "transformer": transformers.mean(),
        **(Estimate(difference.value) if reason else difference)._asdict(), "reason": reason,
    }  # fmt: skip
