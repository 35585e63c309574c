"""Assign a verdict to each run, group and measure from its paired change and the noise floor."""

from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.speaker_groups import sort_reference_first
from phonoprobe.studies.finetuning_effects.run_comparisons import RESEEDED, compute_noise_floor
from phonoprobe.studies.statistics import (
    Estimate,
    compute_probe_difference,
    compute_probe_mean,
    compute_welch_difference,
)

EFFECTS = ("increase", "decrease")
KEY_COLUMNS = ["run", "baseline", "variable", "reference", "layer"]


class Judgement(NamedTuple):
    """A verdict and, if it is inconclusive, the reason."""

    verdict: Literal["increase", "decrease", "no effect", "inconclusive", "noise floor"]
    reason: str = ""


def judge_change(
    change: Estimate, noise_floor: float, margin: float, is_verified: bool, threshold: float = 0
) -> Judgement:
    """Widen the interval of `change` by `noise_floor` at each end and compare it with `margin`.

    An effect must also exceed `threshold`. "no effect" requires `is_verified`, which means that
    the run passed its manipulation checks.
    """
    if pd.isna(change.high):
        return Judgement("inconclusive", "too little speech")
    if pd.isna(noise_floor):
        return Judgement("inconclusive", "no noise floor")
    if change.low == change.high == 0:
        return Judgement("inconclusive", "training left this layer as it was")
    low, high = change.low - noise_floor, change.high + noise_floor
    if abs(change.value) > margin and (low > 0 or high < 0):
        if abs(change.value) <= threshold:
            return Judgement("inconclusive", "too close to what another seed changes")
        return Judgement("increase" if low > 0 else "decrease")
    if not is_verified:
        return Judgement("inconclusive", "no proof that the method acted")
    if -margin < low and high < margin:
        return Judgement("no effect")
    return Judgement("inconclusive", "a change beyond the margin is not ruled out")


def build_verdicts(
    pairs: pd.DataFrame,
    best_layers: pd.DataFrame,
    verified_runs: Collection[str],
    settings: DiagnosisSettings,
) -> pd.DataFrame:
    """Build the `verdicts` table from paired speaker measures, at each variable's best layer."""
    pairs = pairs.merge(best_layers[["variable", "layer"]])
    table = pd.DataFrame(
        dict(zip(KEY_COLUMNS, keys, strict=True)) | row
        for keys, rows in pairs.groupby(KEY_COLUMNS, sort=False)
        for row in _iter_group_changes(rows, settings)
    )
    table["floor"] = compute_noise_floor(table, ["variable", "measure"])
    # A noise floor is one sample and may be small by chance, so pool the variable's measures.
    relative_floor = table.floor / table.margin.where(table.margin > 0)
    table["bar"] = 2 * relative_floor.groupby(table.variable).transform("max") * table.margin
    judgements = []
    for row in table.itertuples():
        change = Estimate(row.change, row.change_low, row.change_high)
        judgement = judge_change(change, row.floor, row.margin, row.run in verified_runs, row.bar)
        judgements.append(Judgement("noise floor") if row.run == RESEEDED else judgement)
    return table.join(pd.DataFrame(judgements))


def _iter_group_changes(
    pairs: pd.DataFrame, settings: DiagnosisSettings
) -> Iterator[dict[str, object]]:
    """For one run and variable, yield each group's gain and its two contrasts to the reference."""
    reference = pairs.reference.iloc[0]
    groups = sort_reference_first(pairs.group, reference)
    confidence_level = 1 - settings.alpha / (3 * len(groups) - 2)  # Bonferroni over these rows
    gains = pairs[(pairs.measure == "gain") & (pairs.trained_on == pairs.group)]
    f1, knn = pairs[pairs.measure == "f1"], pairs[pairs.measure == "knn"]
    knn = knn.assign(before=np.log(knn.before), change=np.log(knn.after / knn.before))
    knn_margin = np.log1p(settings.distance_margin)

    def create_row(
        group: str, measure: str, speaker_count: int, before: float, change: Estimate
    ) -> dict[str, object]:
        margin = knn_margin if measure == "knn_ratio" else settings.f1_margin
        return {
            "group": group, "measure": measure, "speakers": speaker_count, "before": before,
            **change.to_columns("change"), "confidence": confidence_level, "margin": margin,
        }  # fmt: skip

    for group in groups:
        rows = gains[gains.group == group]
        change = compute_probe_mean(rows, "change", confidence_level)
        yield create_row(group, "gain", len(rows), rows.before.mean(), change)
        if group == reference:
            continue
        rows, reference_rows = f1[f1.group == group], f1[f1.group == reference]
        before = rows.before.mean() - reference_rows.before.mean()
        change = compute_probe_difference(rows, reference_rows, "change", confidence_level)
        yield create_row(group, "f1_gap", len(rows), before, change)
        rows, reference_rows = knn[knn.group == group], knn[knn.group == reference]
        before, change = np.nan, Estimate()
        if min(len(rows), len(reference_rows)) >= settings.min_knn_speakers:
            before = rows.before.mean() - reference_rows.before.mean()
            change = compute_welch_difference(rows.change, reference_rows.change, confidence_level)
        yield create_row(group, "knn_ratio", len(rows), before, change)
