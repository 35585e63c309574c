"""The measure of each claim of Roll et al., on published or measured peaks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import scipy

from phonoprobe.io.tables import Tables
from phonoprobe.studies.claims.claim_rule import (
    CONFIDENCE_LEVEL,
    ESTIMATE_COLUMNS,
    REAL_SPEECH,
    SYNTHETIC_SPEECH_REASON,
    Measure,
    UntestableClaimError,
    describe_missing_models,
)
from phonoprobe.studies.fingerprint.probe_targets import ARCHITECTURES, FEATURES
from phonoprobe.studies.statistics import Estimate, compute_speaker_variance, compute_t_interval

ALL_MODELS = "all models"
# `comparison` in tests.csv -> what its columns `models` and `other_models` count.
COMPARISONS = {
    ALL_MODELS: ("Conformer", "Transformer"),
    "without Whisper": ("Conformer", "non-Whisper Transformer"),
    "Whisper less other Transformers": ("Whisper model", "non-Whisper Transformer"),
    "multilingual less English-only": ("English-only Whisper model",),  # the models are paired
}
PUBLISHED_SCORE_ORDER = ["gender", "duration", "accent", "acoustic", "phoneme"]


@dataclass(frozen=True)
class FingerprintEvidence:
    """The fingerprint study's `tables`. If `is_synthetic`, they can test no claim."""

    tables: Tables
    min_models: int
    is_synthetic: bool = False

    def get_table(self, name: str) -> pd.DataFrame:
        """Return table `name`, or raise `UntestableClaimError` if it is absent or unusable."""
        if self.is_synthetic:
            raise UntestableClaimError(SYNTHETIC_SPEECH_REASON, REAL_SPEECH)
        if name not in self.tables:
            reason = "the study that it needs gave no results"
            raise UntestableClaimError(reason, "results of both studies")
        return self.tables[name]


def find_chance_level_features(tables: Tables) -> list[str]:
    """List the features whose probes are mostly not clearly above chance; their peaks are noise."""
    if "fingerprints" not in tables:  # the published table has no chance levels
        return []
    rows = tables["fingerprints"][tables["fingerprints"].encoder.isin(tables["peaks"].model)]
    fractions = rows.groupby("feature").informative.mean()
    return [feature for feature in fractions.index[fractions < 0.5] if feature in FEATURES]


def _raise_if_at_chance(evidence: FingerprintEvidence, features: list[str]) -> None:
    if at_chance := [f for f in find_chance_level_features(evidence.tables) if f in features]:
        probes = f"probes of {' and '.join(at_chance)}"
        reason = f"{probes} are mostly not clearly above chance"
        raise UntestableClaimError(reason, f"{probes} above chance")


def _raise_if_skipped(
    evidence: FingerprintEvidence, rows: pd.DataFrame, column: str, counts: Mapping[str, int]
) -> None:
    """Raise, with the mean of `column` as a point estimate, if a test in `rows` was skipped.

    `counts` has the number of models of each type that the test compares.
    """
    if len(reasons := rows.reason[rows.reason != ""]):
        needs = describe_missing_models(counts, evidence.min_models) or "more varied models"
        raise UntestableClaimError(reasons.iloc[0], needs, rows[column].mean(skipna=False))


def _count_architectures(models: pd.DataFrame) -> dict[str, int]:
    return {name.title(): (models.architecture == name).sum() for name in ARCHITECTURES}


def _create_cases(estimates: Iterable[Sequence[float]]) -> pd.DataFrame:
    """Return cases with an empty `corpus`: peaks are already averaged over corpora."""
    return pd.DataFrame(list(estimates), columns=ESTIMATE_COLUMNS).assign(corpus="")


def estimate_difference(row: Any) -> Estimate:
    """Return the difference in one `row` of tests.csv, with the interval of its t-test."""
    return compute_t_interval(row.delta, [((row.delta / row.t) ** 2, row.df)], CONFIDENCE_LEVEL)


def _measure_difference(evidence: FingerprintEvidence, subject: str, name: str) -> pd.DataFrame:
    """Measure comparison `name` for the features in `subject`, with the paper's t-test interval."""
    tests, features = evidence.get_table("tests"), subject.split()
    rows = tests[(tests.comparison == name) & tests.feature.isin(features)]
    if rows.empty:
        raise UntestableClaimError("there is no Whisper model", "Whisper models")
    _raise_if_at_chance(evidence, features)  # first, so that noise gives no point estimate
    counts = zip(COMPARISONS[name], (rows.models.min(), rows.other_models.min()), strict=False)
    _raise_if_skipped(evidence, rows, "delta", dict(counts))
    return _create_cases(map(estimate_difference, rows[rows.t != 0].itertuples()))


def _measure_adjusted_effect(evidence: FingerprintEvidence, feature: str) -> pd.DataFrame:
    """Measure the architecture coefficient of the regression that controls for model size."""
    rows = evidence.get_table("regression").query("feature == @feature")
    models = evidence.get_table("peaks").dropna(subset=[feature, "params_millions"])
    _raise_if_skipped(evidence, rows, "beta_arch", _count_architectures(models))
    _raise_if_at_chance(evidence, [feature])
    coefficient, degrees_of_freedom = rows.beta_arch.item(), len(models) - 3
    standard_error = coefficient / scipy.stats.t.isf(rows.p_arch.item() / 2, degrees_of_freedom)
    terms = [(standard_error**2, float(degrees_of_freedom))]
    return _create_cases([compute_t_interval(coefficient, terms, CONFIDENCE_LEVEL)])


def _measure_auc(evidence: FingerprintEvidence, _subject: str) -> pd.DataFrame:
    rows = evidence.get_table("classifier").query("comparison == @ALL_MODELS")
    _raise_if_skipped(evidence, rows, "auc", _count_architectures(evidence.get_table("peaks")))
    _raise_if_at_chance(evidence, [feature for feature in FEATURES if rows[feature].notna().all()])
    return _create_cases(rows[["auc", "low", "high"]].to_numpy())


def _estimate_lowest_mean(table: pd.DataFrame, min_models: int, noun: str) -> pd.DataFrame:
    """Return the minimum, over columns, of the mean over models and of each interval bound."""
    table = table.dropna()
    if len(table) < min_models:
        reason = f"it takes {min_models} {noun}s with these probes, and there are {len(table)}"
        needs = describe_missing_models({noun: len(table)}, min_models)
        raise UntestableClaimError(reason, needs, table.mean().min())
    cases = _create_cases(
        compute_t_interval(values.mean(), [compute_speaker_variance(values)], CONFIDENCE_LEVEL)
        for _, values in table.items()
    )
    return cases.groupby("corpus", as_index=False).min()


def _measure_earliest_peak(evidence: FingerprintEvidence, subject: str) -> pd.DataFrame:
    """Measure the earliest mean peak. `subject` is an architecture or `model`, then features."""
    (noun, *features), peaks = subject.split(), evidence.get_table("peaks")
    _raise_if_at_chance(evidence, features)
    if noun in ARCHITECTURES:
        peaks, noun = peaks[peaks.architecture == noun], noun.title()
    return _estimate_lowest_mean(peaks[features], evidence.min_models, noun)


def _measure_score_order(evidence: FingerprintEvidence, _subject: str) -> pd.DataFrame:
    """Measure the smallest difference between adjacent features of `PUBLISHED_SCORE_ORDER`."""
    differences = evidence.get_table("strengths")[PUBLISHED_SCORE_ORDER].diff(-1, axis=1)
    return _estimate_lowest_mean(differences.iloc[:, :-1], evidence.min_models, "model")


def _measure_cross_study_contrast(evidence: FingerprintEvidence, outcome: str) -> pd.DataFrame:
    rows = evidence.get_table("joined_tests").query("outcome == @outcome")
    counts = _count_architectures(evidence.get_table("joined_models"))
    _raise_if_skipped(evidence, rows, "value", counts)
    return _create_cases(rows[ESTIMATE_COLUMNS].to_numpy())


# Keyed by `measure` in claims.csv.
MEASURES: dict[str, Measure[FingerprintEvidence]] = {
    **{name: Measure(partial(_measure_difference, name=name), "of depth") for name in COMPARISONS},
    "beside size": Measure(_measure_adjusted_effect, "of depth"),
    "AUC": Measure(_measure_auc, "AUC"),
    "earliest peak": Measure(_measure_earliest_peak, "of depth"),
    "order": Measure(_measure_score_order, "of score"),
    "joined": Measure(_measure_cross_study_contrast, "% of F1"),
}
