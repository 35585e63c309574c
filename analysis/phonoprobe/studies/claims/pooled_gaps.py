"""Each group's gaps, averaged over the encoders, with intervals over their shared speakers."""

from typing import Any

import pandas as pd
import scipy

from phonoprobe.io.tables import Tables
from phonoprobe.studies.claims.row_selection import select_released_encoders
from phonoprobe.studies.claims.speaker_influences import compute_part_influences, pool_half_widths
from phonoprobe.studies.fairness.diagnosis_rule import PART_COLUMNS
from phonoprobe.studies.statistics import Estimate

ALL_GROUPS = ""
KEY_COLUMNS = ["corpus", "variable", "group", "reference"]
# Column of summary.csv -> its column of `part_influences`, if it has one.
POOLED_COLUMNS: dict[str, str | None] = {
    "wer_difference": None,
    **{column: part for part, column in PART_COLUMNS.items()},
    **{f"reference_probe_{PART_COLUMNS[part]}": None for part in ("gap", "bias", "variance")},
    "log_mel_f1_difference": None,
}


def build_pooled_gaps(tables: Tables) -> pd.DataFrame:
    """Return a row per compared group, and one for `ALL_GROUPS` of a variable with several.

    `tables` has `summary`, `encoders` and, optionally, `part_influences`. Fine-tuned variants are
    excluded. The intervals keep the confidence level of `summary`.
    """
    summary, encoders = tables["summary"], select_released_encoders(tables["encoders"]).encoder
    is_compared = summary.best_layer.notna() & (summary.group != summary.reference)
    compared, records = summary[is_compared & summary.encoder.isin(encoders)], []
    for _, rows in compared.groupby(["corpus", "variable"], sort=False):
        subsets = dict(iter(rows.groupby("group", sort=False)))
        if len(subsets) > 1:
            subsets[ALL_GROUPS] = rows
        for group, cases in subsets.items():
            record: dict[str, Any] = {**cases[KEY_COLUMNS].iloc[0], "group": group}
            record |= {"encoders": cases.encoder.nunique(), "confidence": cases.confidence.max()}
            for column in cases.columns.intersection(list(POOLED_COLUMNS)):
                estimate = _pool_column(cases, column, tables.get("part_influences"))
                record |= estimate.to_columns(column)
            records.append(record)
    estimates = [name for column in POOLED_COLUMNS for name in Estimate().to_columns(column)]
    return pd.DataFrame(records, columns=[*KEY_COLUMNS, "encoders", "confidence", *estimates])


def _pool_column(cases: pd.DataFrame, column: str, influences: pd.DataFrame | None) -> Estimate:
    if (cases := cases.dropna(subset=column)).empty:
        return Estimate()
    part, value = POOLED_COLUMNS[column], cases[column].mean()
    terms = compute_part_influences(cases.assign(scale=1), influences if part else None, part or "")
    quantile = scipy.special.ndtri((1 + cases.confidence.max()) / 2)
    lower_width, upper_width = (
        pool_half_widths(list((cases[bound] - cases[column]).abs()), list(terms), quantile)
        for bound in (f"{column}_low", f"{column}_high")
    )
    return Estimate(value, value - lower_width, value + upper_width)
