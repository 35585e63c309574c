"""The measure of each claim of Herron et al. Each function returns the claim's cases."""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from phonoprobe.studies.claims.claim_rule import (
    CONFIDENCE_LEVEL,
    ESTIMATE_COLUMNS,
    NORMAL_QUANTILE,
    Measure,
    UntestableClaimError,
    rescale_intervals,
)
from phonoprobe.studies.claims.row_selection import (
    FairnessEvidence,
    list_self_supervised_encoders,
    select_last_layer,
)
from phonoprobe.studies.claims.speaker_influences import (
    COMPARISON_KEYS,
    compute_case_influences,
    compute_mean_influences,
    compute_part_influences,
    pool_half_widths,
)
from phonoprobe.studies.fairness.diagnosis_rule import PART_COLUMNS
from phonoprobe.studies.finetuning_effects.manipulation_checks import get_verified_runs
from phonoprobe.studies.statistics import Estimate, compute_t_interval

CASE_COLUMNS = ["corpus", *ESTIMATE_COLUMNS, "influences"]
MIN_CORRELATION_UNITS = 4


def _select_matched_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the summary rows whose diagnosis is `confounded`; they have no gap and no parts."""
    if len(rows) and (rows.diagnosis == "confounded").all():
        reason = "the groups share too little text or too few phone durations"
        raise UntestableClaimError(reason, "groups that read the same text")
    return rows[rows.diagnosis != "confounded"]


def _add_ratio_influences(
    evidence: FairnessEvidence, cases: pd.DataFrame, column: str
) -> pd.DataFrame:
    """Add the influences on a ratio of group means of `column`. `value` is 100 (ratio − 1)."""

    def compute_influences(case: Any, rows: pd.DataFrame) -> pd.Series:
        samples = (rows[column][rows.group == name] for name in (case.group, case.reference))
        first, second = (compute_mean_influences(sample / sample.mean()) for sample in samples)
        return (100 + case.value) * pd.concat([first, -second])

    scores = evidence.tables.get("speaker_scores")
    return cases.assign(influences=compute_case_influences(cases, scores, compute_influences))


def _measure_gap(evidence: FairnessEvidence, subject: str, pretrained: bool) -> pd.DataFrame:
    """Measure F1 minus the reference's, as a percentage of it. Gender is always men minus women."""
    groups = evidence.select_groups(subject)
    if pretrained:
        encoders = list_self_supervised_encoders(evidence.tables["encoders"])
        summary = evidence.select_encoder_rows("summary", encoders, "self-supervised encoder")
    else:
        summary = evidence.select_encoder_rows("summary")
    reference_f1 = summary[summary.diagnosis == "reference"].set_index(COMPARISON_KEYS).macro_f1
    rows = _select_matched_rows(groups.merge(summary))
    rows = rows.join(reference_f1.rename("reference_f1"), on=COMPARISON_KEYS)
    scale = np.where(rows.group == "female", -100, 100) / rows.reference_f1
    cases = rescale_intervals(rows, "f1_difference", scale)
    cases[["low", "high"]] = np.sort(cases[["low", "high"]])
    part_influences = evidence.tables.get("part_influences")
    influences = compute_part_influences(cases.assign(scale=scale), part_influences, "gap")
    return cases.assign(matched=scale * rows.shared_f1_difference, influences=influences)


def _measure_gain(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    cases = rescale_intervals(evidence.select_summary_rows(subject), "in_domain_gain", 100)
    influences = compute_case_influences(
        cases,
        evidence.tables.get("speaker_scores"),
        lambda case, rows: 100 * compute_mean_influences(rows.gain[rows.group == case.group]),
    )
    return cases.assign(influences=influences)


def _measure_variance_less_bias(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    """Measure the F1 that the variance part of the gap costs, minus that of the bias part."""
    rows = _select_matched_rows(evidence.select_summary_rows(subject))
    rows = rows[rows.groupby(["corpus", "variable", "group"]).f1_difference.transform("mean") < 0]
    if rows.empty:
        reason = "none of the groups that the paper finds served worse has a lower F1 here"
        raise UntestableClaimError(reason, "a group that is served worse")
    terms = []
    for part, scale in (("bias", 100), ("variance", -100)):  # a cost is a negative difference
        cases = rescale_intervals(rows, PART_COLUMNS[part], scale).assign(scale=scale)
        influences = compute_part_influences(cases, evidence.tables.get("part_influences"), part)
        terms.append(zip(cases.value, (cases.high - cases.value).abs(), influences, strict=True))
    records = []
    for corpus, bias, variance in zip(rows.corpus, *terms, strict=True):
        values, half_widths, (first, second) = zip(bias, variance, strict=True)
        value = sum(values)
        width = 2 * pool_half_widths(half_widths, [first, second], NORMAL_QUANTILE)
        total = None if first is None else first + second
        records.append((corpus, value, value - width, value + width, total))
    return pd.DataFrame(records, columns=CASE_COLUMNS)


def _measure_knn_ratio(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    """Measure the percentage by which KNN distance exceeds the reference's, at the best layer."""
    rows = evidence.select_summary_rows(subject)
    cases = rescale_intervals(rows, "knn_ratio", 100).assign(matched=100 * rows.shared_knn_ratio)
    cases[[*ESTIMATE_COLUMNS, "matched"]] -= 100
    return _add_ratio_influences(evidence, cases, "knn")


def _measure_last_knn_ratio(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    """Measure the same percentage at the last layer, from group means and standard errors."""
    groups, knn = evidence.select_groups(subject), evidence.select_encoder_rows("knn")
    knn = select_last_layer(knn).merge(evidence.tables["knn_speakers"])
    knn = knn[knn.measured >= evidence.tables["settings"].min_knn_speakers.item()]
    knn = knn.assign(variance=(knn.relative_sem / knn.relative) ** 2, dof=knn.measured - 1)
    references = knn.rename(columns={"group": "reference"})
    keys = [*COMPARISON_KEYS, "reference"]
    cases, estimates = groups.merge(knn).merge(references, on=keys, suffixes=("", "_ref")), []
    for row in cases.itertuples():
        terms = [(row.variance, row.dof), (row.variance_ref, row.dof_ref)]
        log_ratio = compute_t_interval(np.log(row.knn / row.knn_ref), terms, CONFIDENCE_LEVEL)
        estimates.append(100 * np.expm1(log_ratio))
    cases = cases.join(pd.DataFrame(estimates, columns=ESTIMATE_COLUMNS))
    return _add_ratio_influences(evidence, cases, "last_knn")


def _estimate_correlation(x: pd.Series, y: pd.Series, units: pd.Series) -> tuple[Any, ...]:
    """Return Pearson's r, its bounds and its influences, from a jackknife over `units`."""
    if len(names := units.unique()) < MIN_CORRELATION_UNITS:
        return *Estimate(), None
    is_complete = (x.notna() & y.notna()).to_numpy()
    points, labels = np.array([x, y], float)[:, is_complete], units.to_numpy()[is_complete]
    z = np.arctanh(pd.Series({n: np.corrcoef(points[:, labels != n])[0, 1] for n in names}))
    r, degrees_of_freedom = x.corr(y), len(z) - 1.0
    deviations = (z.mean() - z) * np.sqrt(degrees_of_freedom / len(z))
    terms = [((deviations**2).sum(skipna=False), degrees_of_freedom)]
    estimate = np.tanh(compute_t_interval(np.arctanh(r), terms, CONFIDENCE_LEVEL))
    return *estimate, (1 - r**2) * deviations


def _correlate_speakers(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    """Correlate speakers' KNN distance with their F1, measured on disjoint halves of the tokens."""
    variables = evidence.select_groups(subject)[["corpus", "variable"]].drop_duplicates()
    if "speaker_scores" not in evidence.tables:
        raise UntestableClaimError("no speaker has a score", "scores of individual speakers")
    scores = variables.merge(evidence.select_encoder_rows("speaker_scores"))
    cases = [
        (corpus, *_estimate_correlation(rows.half_knn, rows.half_f1, rows.speaker))
        for (corpus, _, _), rows in scores.dropna(subset=["half_knn", "half_f1"]).groupby(
            COMPARISON_KEYS
        )
    ]
    return pd.DataFrame(cases, columns=CASE_COLUMNS)


def _select_phoneme_rows(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    variables = evidence.select_groups(subject)[["corpus", "variable"]].drop_duplicates()
    return variables.merge(evidence.select_encoder_rows("phonemes"))


def _correlate_knn_with_f1(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    points = _select_phoneme_rows(evidence, subject).dropna(subset=["knn", "f1"])
    cases = [
        (corpus, *_estimate_correlation(rows.knn, rows.f1, rows.phone))
        for (corpus, _, _), rows in points.groupby(COMPARISON_KEYS)
    ]
    return pd.DataFrame(cases, columns=CASE_COLUMNS)


def _correlate_encoders(evidence: FairnessEvidence, subject: str) -> pd.DataFrame:
    """Correlate the per-phoneme F1 of each pair of encoders, at their best layers."""
    phonemes, cases = _select_phoneme_rows(evidence, subject), []
    best_layers = evidence.tables["gaps"][[*COMPARISON_KEYS, "layer"]]
    for corpus, rows in phonemes.merge(best_layers).groupby("corpus"):
        scores = rows.pivot_table("f1", "phone", "encoder")
        cases += [
            (corpus, *_estimate_correlation(scores[a], scores[b], scores.index.to_series()))
            for a, b in combinations(scores, 2)
        ]
    return pd.DataFrame(cases, columns=CASE_COLUMNS)


def _measure_change(evidence: FairnessEvidence, subject: str, run: str, name: str) -> pd.DataFrame:
    """Measure the change that fine-tuning `run` causes in `name`, widened by the noise floor."""
    groups = evidence.select_groups(subject)
    rows = evidence.finetuning.get("verdicts", pd.DataFrame(columns=["encoder", "run", "measure"]))
    rows = rows[(rows.run == run) & (rows.measure == name)]
    if run == "ctc":
        rows = rows[rows.encoder.isin(list_self_supervised_encoders(evidence.tables["encoders"]))]
        if rows.empty:
            reason = "no encoder that never saw a transcript was fine-tuned"
            raise UntestableClaimError(reason, "a self-supervised encoder to fine-tune")
    elif rows.empty:
        raise UntestableClaimError("no encoder was fine-tuned with DET/DAT", "a DET/DAT run")
    checks = evidence.finetuning.get("actions", rows[:0]).groupby(["corpus", "encoder"])
    verified = checks.filter(lambda pair_checks: run in get_verified_runs(pair_checks))
    rows = groups.merge(rows).merge(verified[["corpus", "encoder"]].drop_duplicates())
    if rows.empty:
        reason = "this fine-tuning was not shown to do what it is meant to"
        raise UntestableClaimError(reason, "a run that passes its manipulation check")
    rows = rows[rows.change_low < rows.change_high]  # excludes layers that training did not change
    cases, noise_floor = rescale_intervals(rows, "change", 100), 100 * rows.floor
    return cases.assign(low=cases.low - noise_floor, high=cases.high + noise_floor)


def _create_change_measure(run: str, name: str, unit: str, margin: str) -> Measure:
    return Measure(partial(_measure_change, run=run, name=name), unit, margin)


F1_POINTS, DISTANCE_PERCENT = "points of F1", "% of distance"
# Keyed by `measure` in claims.csv.
MEASURES: dict[str, Measure[FairnessEvidence]] = {
    "gap": Measure(partial(_measure_gap, pretrained=False), "% of F1"),
    "pretrained gap": Measure(partial(_measure_gap, pretrained=True), "% of F1"),
    "gain": Measure(_measure_gain, F1_POINTS, "f1_margin"),
    "variance less bias": Measure(_measure_variance_less_bias, F1_POINTS),
    "speaker scatter and F1": Measure(_correlate_speakers, "r"),
    "scatter": Measure(_measure_knn_ratio, DISTANCE_PERCENT),
    "last scatter": Measure(_measure_last_knn_ratio, DISTANCE_PERCENT),
    "scatter and F1": Measure(_correlate_knn_with_f1, "r"),
    "same phonemes": Measure(_correlate_encoders, "r"),
    "CTC scatter": _create_change_measure("ctc", "knn_ratio", DISTANCE_PERCENT, "distance_margin"),
    "DET/DAT gain": _create_change_measure("det-dat", "gain", F1_POINTS, "f1_margin"),
    "DET/DAT scatter": _create_change_measure(
        "det-dat", "knn_ratio", DISTANCE_PERCENT, "distance_margin"
    ),
}
