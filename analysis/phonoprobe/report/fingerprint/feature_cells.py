"""Formatting shared by the fingerprint's tables and figures."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from phonoprobe.report.markdown import (
    MISSING,
    capitalize_first_letter,
    format_column_name,
    format_number,
)
from phonoprobe.report.style import get_short_names
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

TableRows = list[dict[str, Any]]
CellFormatter = Callable[[Any], str]


def format_p_value(p: float, spec: str = ".3f") -> str:
    """Format `p`, using "<0.001" for values that would round to zero."""
    return "<0.001" if p < 0.001 else format_number(p, spec)


def format_range(values: pd.Series, spec: str = ".2f") -> str:
    """Format `values` as "minimum to maximum", or as one number if both format equally."""
    bounds = (format_number(value, spec) for value in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(bounds))


def format_feature_name(feature: str) -> str:
    """Return the heading of `feature`, which may be a user's column name."""
    return capitalize_first_letter(format_column_name(feature))


def list_features(features: Iterable[str]) -> list[str]:
    """Return all published features, followed by the other names in `features`."""
    return list(dict.fromkeys([*FEATURES, *features]))


def get_encoder_labels(encoders: pd.DataFrame) -> dict[str, str]:
    """Map each encoder to its short name, with trained models before control encoders."""
    ordered = encoders.sort_values("role", key=lambda role: role != "model", kind="stable")
    return get_short_names(ordered.encoder)


def build_feature_cells(rows: pd.DataFrame, format_cell: CellFormatter) -> dict[str, str]:
    """Map each feature's heading to `format_cell` of its row in `rows`."""
    cells = {row.feature: format_cell(row) for row in rows.itertuples()}
    return {format_feature_name(name): cells.get(name, MISSING) for name in list_features(cells)}


def build_encoder_rows(
    table: pd.DataFrame, labels: Mapping[str, str], format_cell: CellFormatter
) -> TableRows:
    """Return a row per encoder in `labels`, with a column per feature."""
    return [
        {"Encoder": label} | build_feature_cells(table[table.encoder == encoder], format_cell)
        for encoder, label in labels.items()
    ]


def format_feature_rankings(means: pd.DataFrame, descending: bool = False) -> Iterator[str]:
    """Yield a line per architecture that lists the features in order of their `means`."""
    for architecture, rows in means.groupby("architecture"):
        ranked = rows.sort_values("rank", ascending=not descending, kind="stable")
        items = (f"{row.feature} {format_number(row.mean, '.2f')}" for row in ranked.itertuples())
        yield f"{architecture.title()}s: {', '.join(items)}"
