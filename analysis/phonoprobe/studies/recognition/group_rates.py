"""Error rates by group, and each group's gap to its reference group."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from phonoprobe.studies.recognition.error_counts import RATES
from phonoprobe.studies.statistics import (
    Estimate,
    compute_mean_ratio,
    compute_speaker_variance,
    compute_t_interval,
    compute_welch_difference,
)

FENCE_DISTANCE = 3  # interquartile ranges beyond a quartile
ESTIMATES = [*RATES, *(f"{rate}_difference" for rate in RATES), "wer_ratio"]
TOTAL_COLUMNS = ["speakers", "utterances", "words", "pooled_wer"]
RATE_COLUMNS = [
    "variable", "group", "reference", "verdict", "reason", "confidence", *TOTAL_COLUMNS,
    *(column for name in ESTIMATES for column in Estimate().to_columns(name)),
]  # fmt: skip


def estimate_mean(values: pd.Series, level: float) -> Estimate:
    """Estimate the mean of per-speaker `values`, with an interval at confidence `level`."""
    return _limit_outlier_influence(_compute_mean_interval, level, values)


def estimate_rate(values: pd.Series, level: float) -> Estimate:
    """Estimate a mean error rate. It can exceed 1, through insertions, but is never negative."""
    mean = estimate_mean(values, level)
    return mean._replace(low=max(mean.low, 0))


def estimate_gap(values: pd.Series, reference: pd.Series, level: float) -> Estimate:
    """Estimate the mean of per-speaker `values` minus the mean of `reference`."""
    return _limit_outlier_influence(_compute_gap_interval, level, values, reference)


def estimate_ratio(values: pd.Series, reference: pd.Series, level: float) -> Estimate:
    """Estimate the mean of `values` over the mean of `reference`. It is NaN if either is zero."""
    return _limit_outlier_influence(_compute_ratio_interval, level, values, reference)


def _limit_outlier_influence(
    estimator: Callable[..., Estimate], level: float, values: pd.Series, *reference: pd.Series
) -> Estimate:
    """Apply `estimator`, and tighten each bound that outliers on its opposite side have widened.

    One hallucinated transcript inflates the variance more than the mean, so that a t interval's
    lower bound falls when a speaker gets worse. Clipping high values can only lower the mean, so
    a lower bound for the clipped values also holds for the original ones. Likewise for the upper.
    """
    estimate = estimator(values, *reference, level)
    low, high = (
        estimator(
            _clip_outliers(values, side), *(_clip_outliers(r, -side) for r in reference), level
        )
        for side in (1, -1)
    )
    return Estimate(
        estimate.value, np.fmax(estimate.low, low.low), np.fmin(estimate.high, high.high)
    )


def _clip_outliers(values: pd.Series, side: int) -> pd.Series:
    """Clip `values` at Tukey's outer fence: the upper one if `side` is 1, the lower if it is -1."""
    signed = side * values.dropna().to_numpy(float)
    first, third = np.quantile(signed, [0.25, 0.75]) if len(signed) else (0, 0)
    return pd.Series(side * np.minimum(signed, third + FENCE_DISTANCE * (third - first)))


def _compute_mean_interval(values: pd.Series, level: float) -> Estimate:
    return compute_t_interval(values.mean(), [compute_speaker_variance(values)], level)


def _compute_gap_interval(values: pd.Series, reference: pd.Series, level: float) -> Estimate:
    """Return the wider of Welch's and Student's intervals for the difference of means.

    Error rates are skewed: a small group that happens to have a low mean also has a low variance,
    and Welch's interval alone is then too narrow.
    """
    welch = compute_welch_difference(values, reference, level)
    if np.isnan(welch.low):
        return welch
    counts = np.array([values.count(), reference.count()])
    degrees = counts.sum() - 2
    pooled_variance = (counts - 1) @ [values.var(), reference.var()] / degrees
    student = compute_t_interval(welch.value, [(pooled_variance * sum(1 / counts), degrees)], level)
    return Estimate(welch.value, min(welch.low, student.low), max(welch.high, student.high))


def _compute_ratio_interval(values: pd.Series, reference: pd.Series, level: float) -> Estimate:
    is_defined = values.mean() > 0 and reference.mean() > 0
    return compute_mean_ratio(values, reference, level) if is_defined else Estimate()


def classify_difference(difference: Estimate, margin: float, min_effect: float = 0) -> str:
    """Return `worse`, `better`, `equivalent` (within ±`margin`) or `inconclusive`.

    The first two need an interval that excludes zero, and an estimate beyond ±`min_effect`.
    """
    if difference.low > 0 and difference.value > min_effect:
        return "worse"
    if difference.high < 0 and difference.value < -min_effect:
        return "better"
    is_equivalent = -margin <= difference.low and difference.high <= margin
    return "equivalent" if is_equivalent else "inconclusive"


def summarize_speakers(speakers: pd.DataFrame, level: float) -> dict[str, float]:
    """Return the `TOTAL_COLUMNS` and the mean `RATES` of rows of `compute_speaker_rates`."""
    row = {"speakers": len(speakers), **speakers[["utterances", "words"]].sum()}
    row["pooled_wer"] = speakers.errors.sum() / speakers.words.sum()
    for rate in RATES:
        row |= estimate_rate(speakers[rate], level).to_columns(rate)
    return row


def build_group_rates(
    speaker_rates: pd.DataFrame, members: pd.DataFrame, level: float, margin: float
) -> pd.DataFrame:
    """Return the `RATE_COLUMNS` of each group of `members`, from `select_members`.

    `verdict` is `reference`, `underpowered` (too few speakers, so no estimates), or that of
    `classify_difference` for `wer_difference`.
    """
    rows = []
    table = members.join(speaker_rates, on="speaker")
    for variable, speakers in table.groupby("variable", sort=False):
        reference = speakers[speakers.group == speakers.reference]
        for group, group_rows in speakers.groupby("group", sort=False):
            row = {"variable": variable, "group": group, "speakers": len(group_rows)}
            row |= group_rows[["reference", "reason"]].iloc[0].to_dict()
            if row["reason"]:
                rows.append(row | {"verdict": "underpowered"})
                continue
            row |= {"verdict": "reference", "confidence": level}
            row |= summarize_speakers(group_rows, level)
            if group != row["reference"]:
                for rate in RATES:
                    gap = estimate_gap(group_rows[rate], reference[rate], level)
                    row |= gap.to_columns(f"{rate}_difference")
                    if rate == "wer":
                        row["verdict"] = classify_difference(gap, margin, margin)
                row |= estimate_ratio(group_rows.wer, reference.wer, level).to_columns("wer_ratio")
            rows.append(row)
    return pd.DataFrame(rows, columns=RATE_COLUMNS).astype(
        dict.fromkeys(TOTAL_COLUMNS[:3], "Int64")
    )
