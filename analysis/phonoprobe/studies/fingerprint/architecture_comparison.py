"""All architecture statistics of a peak table, whether measured, published or a user's."""

import pandas as pd

from phonoprobe.io.tables import Tables
from phonoprobe.studies.fingerprint.architecture_tests import (
    StatisticsSettings,
    compare_peak_positions,
    evaluate_architecture_classifier,
    regress_peak_positions,
)
from phonoprobe.studies.fingerprint.probe_targets import ARCHITECTURES, FEATURES

# The two patterns of Roll et al., section 3.1: the features that each requires, and its condition.
HIERARCHY_PATTERNS = {
    "late": (["phoneme", "duration", "accent"], "phoneme > 0.35 & duration > 0.35 & accent > 0.35"),
    "early": (["gender", "phoneme", "duration"], "gender < 0.5 & phoneme < 0.5 & duration > 0.5"),
}


def compute_architecture_statistics(peaks: pd.DataFrame, settings: StatisticsSettings) -> Tables:
    """Return `means`, `tests`, `left_out`, `regression`, `classifier` and `hierarchy`.

    `peaks` has the columns model, family, architecture, params_millions and one per feature.
    """
    peaks = peaks.sort_values("model", ignore_index=True)
    is_whisper = peaks.family.str.casefold() == "whisper"
    is_phi4 = peaks.model.str.contains(r"(?:^|/)phi-?4", case=False)
    is_transformer = peaks.architecture == "transformer"
    families = peaks.groupby(["family", "architecture"], as_index=False)[list(FEATURES)].mean()
    variants = {"all models": peaks}
    if is_whisper.any():
        variants["without Whisper"] = peaks[~is_whisper]
    if len(families) < len(peaks):
        variants["one row per family"] = families.assign(model=families.family)
    if (is_phi4 & is_transformer).any():
        relabelled = peaks.architecture.mask(is_phi4, "conformer")
        variants["Phi-4 as a Conformer"] = peaks.assign(architecture=relabelled)

    tests, classifiers = {}, {}
    for name, variant in variants.items():
        tests[name] = _compare_by_architecture(variant, settings)
        classifiers[name] = evaluate_architecture_classifier(variant, "model", settings)
    if len(families) < len(peaks):
        by_family = evaluate_architecture_classifier(peaks, "family", settings)
        classifiers["leaving a family out"] = by_family
    if is_whisper.any():
        whisper, others = peaks[is_whisper].set_index("model"), peaks[~is_whisper & is_transformer]
        tests["Whisper less other Transformers"] = compare_peak_positions(whisper, others, settings)
        english = whisper.filter(regex=r"\.en$", axis=0).rename(lambda name: name[: -len(".en")])
        paired_tests = compare_peak_positions(whisper, english, settings, paired=True)
        tests["multilingual less English-only"] = paired_tests
    without_bootstrap = settings.model_copy(update={"resamples": 1})
    left_out = {
        model: _compare_by_architecture(peaks[peaks.model != model], without_bootstrap)
        for model in peaks.model
    }
    return {
        "means": compute_architecture_means(peaks),
        "tests": _stack_tables(tests, "comparison"),
        "left_out": _stack_tables(left_out, "model")[["model", "feature", "delta", "p", "reason"]],
        "regression": regress_peak_positions(peaks, settings),
        "classifier": pd.DataFrame([{"comparison": key} | row for key, row in classifiers.items()]),
        "hierarchy": _count_hierarchy_patterns(peaks),
    }


def compute_architecture_means(table: pd.DataFrame) -> pd.DataFrame:
    """Return each feature's mean over models, its standard error and its ascending rank."""
    values = table.melt("architecture", list(FEATURES), "feature", "value").dropna()
    grouped = values.groupby(["architecture", "feature"], as_index=False, sort=False).value
    means = grouped.agg(models="count", mean="mean", sem="sem")
    return means.assign(rank=means.groupby("architecture")["mean"].rank(method="min"))


def _compare_by_architecture(peaks: pd.DataFrame, settings: StatisticsSettings) -> pd.DataFrame:
    is_conformer = peaks.architecture == "conformer"
    return compare_peak_positions(peaks[is_conformer], peaks[~is_conformer], settings)


def _stack_tables(tables: Tables, key_column: str) -> pd.DataFrame:
    return pd.concat(tables, names=[key_column]).reset_index(key_column).reset_index(drop=True)


def _count_hierarchy_patterns(peaks: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for pattern, (features, condition) in HIERARCHY_PATTERNS.items():
        for architecture in ARCHITECTURES:
            models = peaks[peaks.architecture == architecture].dropna(subset=features)
            rows.append((pattern, architecture, len(models), len(models.query(condition))))
    return pd.DataFrame(rows, columns=["pattern", "architecture", "models", "matching"])
