"""Paired comparison of recognizers with a baseline, and the release gate."""

import math
from collections.abc import Mapping

import pandas as pd

from phonoprobe.errors import UserError
from phonoprobe.studies.recognition.error_counts import compute_speaker_rates
from phonoprobe.studies.recognition.group_members import select_members
from phonoprobe.studies.recognition.group_rates import (
    classify_difference,
    estimate_gap,
    estimate_mean,
)
from phonoprobe.studies.recognition.recognition_settings import RecognitionSettings
from phonoprobe.studies.statistics import Estimate

CHANGE_COLUMNS = [*Estimate().to_columns("wer_change"), "verdict"]
COMPARISON_COLUMNS = [
    "encoder", "baseline", "variable", "group", *CHANGE_COLUMNS,
    *Estimate().to_columns("gap_change"), "speakers", "confidence",
]  # fmt: skip
OVERALL_COLUMNS = ["encoder", "baseline", *CHANGE_COLUMNS, "speakers"]


def compare_systems(
    counts: Mapping[str, pd.DataFrame],
    groups: pd.DataFrame,
    baseline: str,
    settings: RecognitionSettings,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each system's change from `baseline` by group, and over all speakers.

    Args:
        counts: The table of `count_errors` for each system.
        groups: The table that `select_members` takes.
        baseline: A key of `counts`.
        settings: The confidence level is corrected for the number of systems and groups.

    Returns:
        Tables of `COMPARISON_COLUMNS` and `OVERALL_COLUMNS`. A positive change is more errors.
        `gap_change` is a group's change minus its reference group's.

    Raises:
        UserError: `baseline` is not in `counts`.
    """
    if baseline not in counts:
        raise UserError(
            f"The baseline {baseline!r} is not among the systems with scored hypotheses:"
            f" {', '.join(counts) or 'none'}."
        )
    changes = {
        name: _compute_speaker_changes(table, counts[baseline])
        for name, table in counts.items()
        if name != baseline
    }
    members = {
        name: select_members(groups, change.index, settings.min_speakers)
        for name, change in changes.items()
    }
    level = settings.get_confidence_level(
        sum(
            table[table.reason == ""].groupby(["variable", "group"]).ngroups
            for table in members.values()
        )
    )
    rows, overall_rows = [], []
    for name, change in changes.items():
        keys = {"encoder": name, "baseline": baseline}
        overall = Estimate()
        if len(change) >= settings.min_speakers:
            overall = estimate_mean(change, settings.get_confidence_level(len(changes)))
        overall_rows.append(keys | _describe_change(overall, len(change), settings))
        table = members[name].join(change, on="speaker")
        for (variable, group), speakers in table.groupby(["variable", "group"], sort=False):
            estimate = gap = Estimate()
            if not speakers.reason.iloc[0]:
                estimate = estimate_mean(speakers.wer, level)
                if group != speakers.reference.iloc[0]:
                    is_reference = (table.variable == variable) & (table.group == table.reference)
                    gap = estimate_gap(speakers.wer, table.wer[is_reference], level)
            row = keys | {"variable": variable, "group": group, "confidence": level}
            row |= _describe_change(estimate, len(speakers), settings)
            rows.append(row | gap.to_columns("gap_change"))
    return (
        pd.DataFrame(rows, columns=COMPARISON_COLUMNS),
        pd.DataFrame(overall_rows, columns=OVERALL_COLUMNS),
    )


def find_regressions(comparison: pd.DataFrame, max_regression_points: float) -> pd.DataFrame:
    """Return the rows of `comparison` that fail the release gate. It passes if there are none.

    A row fails if its `wer_change` exceeds `max_regression_points`, in percentage points, and its
    interval excludes zero.

    Raises:
        UserError: The threshold is invalid, or a system has no group that could be tested.
    """
    if not 0 <= max_regression_points < math.inf:
        raise UserError(f"The maximum regression must be 0 or more, not {max_regression_points}.")
    tested_counts = comparison.groupby("encoder").wer_change_low.count()
    if comparison.empty or not tested_counts.all():
        raise UserError(
            "The regression gate has nothing to test. It needs a system besides the baseline, and"
            " a group with recognition.min_speakers speakers who have transcripts."
        )
    exceeds_threshold = (100 * comparison.wer_change).round(9) > max_regression_points
    return comparison[exceeds_threshold & (comparison.wer_change_low > 0)]


def _compute_speaker_changes(counts: pd.DataFrame, baseline_counts: pd.DataFrame) -> pd.Series:
    """Return each speaker's change in `wer` on the utterances that both systems decoded."""
    current, baseline = (
        compute_speaker_rates(table.merge(other[["utterance"]])).wer
        for table, other in ((counts, baseline_counts), (baseline_counts, counts))
    )
    return current - baseline


def _describe_change(change: Estimate, speaker_count: int, settings: RecognitionSettings) -> dict:
    verdict = classify_difference(change, settings.wer_margin)
    return change.to_columns("wer_change") | {"verdict": verdict, "speakers": speaker_count}
