"""The results of Herron et al. by layer, group and phoneme, aggregated from per-speaker scores."""

import pandas as pd
import scipy

from phonoprobe.io.tables import Tables
from phonoprobe.studies.fairness.probe_scores import ProbeScores
from phonoprobe.studies.statistics import compute_t_tests

CELL_KEYS = ["variable", "layer", "group"]


def _compute_mean_over_groups(table: pd.DataFrame, keys: list[str], column: str) -> pd.Series:
    """Return, for each row, the unweighted mean of the group means of `column` within `keys`."""
    means = table.groupby([*keys, "group"])[column].mean().groupby(keys).mean()
    return table.join(means.rename("overall"), on=keys).overall


def build_f1_curves(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the macro F1 of each test group under each probe, with t-tests.

    `trained_on` is empty for the balanced probe. `relative` is the difference from the mean over
    groups, and `gain` the difference from the balanced probe's F1.
    """
    speaker_keys, keys = ["variable", "layer", "speaker"], [*CELL_KEYS, "trained_on"]
    balanced = scores[scores.trained_on == ""].set_index(speaker_keys).f1.rename("balanced")
    overall = _compute_mean_over_groups(scores, ["variable", "layer", "trained_on"], "f1")
    gain = scores.f1 - scores.join(balanced, on=speaker_keys).balanced
    scores = scores.assign(relative=scores.f1 - overall, gain=gain)
    tests = [compute_t_tests(scores, keys, column) for column in ("relative", "gain")]
    return scores.groupby(keys).f1.mean().to_frame().join(tests).reset_index()


def build_knn_curves(distances: pd.DataFrame) -> pd.DataFrame:
    """Return each group's KNN distance and its ratio to the mean over groups, tested against 1."""
    speakers = distances.groupby([*CELL_KEYS, "speaker"], as_index=False)[["knn", "to_mean"]].mean()
    ratios = speakers.knn / _compute_mean_over_groups(speakers, ["variable", "layer"], "knn")
    tests = compute_t_tests(speakers.assign(relative=ratios - 1), CELL_KEYS, "relative")
    means = speakers.groupby(CELL_KEYS)[["knn", "to_mean"]].mean()
    return means.join(tests.assign(relative=tests.relative + 1)).reset_index()


def build_phoneme_curves(scores: pd.DataFrame, distances: pd.DataFrame) -> pd.DataFrame:
    """Return each group's balanced-probe F1 and KNN distance, by layer and phoneme."""
    keys = [*CELL_KEYS, "phone"]
    table = scores.groupby(keys).f1.mean().to_frame().join(distances.groupby(keys).knn.mean())
    overall = table.groupby(["variable", "layer", "phone"]).knn.transform("mean")
    return table.assign(knn_relative=table.knn / overall).reset_index()


def compute_knn_f1_correlations(phoneme_curves: pd.DataFrame) -> pd.DataFrame:
    """Return Pearson's r between KNN distance and F1, over phonemes, layers and groups."""
    rows = [
        (variable, len(points), *scipy.stats.pearsonr(points.knn, points.f1))
        for variable, points in phoneme_curves.dropna(subset=["knn", "f1"]).groupby("variable")
    ]
    return pd.DataFrame(rows, columns=["variable", "points", "r", "p"])


def build_separability_curves(scores: pd.DataFrame) -> pd.DataFrame:
    """Return each phoneme's group-classifier F1, the mean over phonemes, and their difference."""
    table = scores.dropna().groupby(["variable", "layer", "phone"], as_index=False).f1.mean()
    mean_f1 = table.groupby(["variable", "layer"]).f1.transform("mean")
    return table.assign(mean_f1=mean_f1, relative=table.f1 - mean_f1)


def compute_f1_gaps(f1_curves: pd.DataFrame, best_layers: pd.DataFrame) -> pd.DataFrame:
    """Return the balanced probe's F1 at `best_layers`, and `gap` = 100 (best − worst) / best."""
    scores = f1_curves[f1_curves.trained_on == ""].merge(best_layers[["variable", "layer"]])
    table = scores.groupby("variable", as_index=False).agg(
        layer=("layer", "first"), macro_f1=("f1", "mean"), best=("f1", "max"), worst=("f1", "min")
    )
    return table.assign(gap=100 * (table.best - table.worst) / table.best)


def build_curve_tables(
    probes: ProbeScores, distances: pd.DataFrame, members: pd.DataFrame
) -> Tables:
    """Return the layer-wise result tables. `members` maps a variable and speaker to a group."""
    phoneme_scores = probes.phoneme_f1.merge(members)
    best_layer_scores = phoneme_scores.merge(probes.best_layers[["variable", "layer"]])
    f1_curves = build_f1_curves(probes.speaker_f1.merge(members))
    counts = probes.outliers.merge(members).groupby(["variable", "group"])[["tokens", "kept"]]
    gains = compute_t_tests(best_layer_scores, [*CELL_KEYS, "phone"], "gain")
    tables = {
        "f1": f1_curves,
        "gaps": compute_f1_gaps(f1_curves, probes.best_layers),
        "phonemes": build_phoneme_curves(phoneme_scores, distances),
        "phoneme_gains": gains.reset_index(),
        "separability": build_separability_curves(probes.separability),
        "outliers": counts.mean().eval("1 - kept / tokens").rename("removed").reset_index(),
    }
    if len(distances):
        tables["knn"] = build_knn_curves(distances)
        tables["correlations"] = compute_knn_f1_correlations(tables["phonemes"])
    return tables
