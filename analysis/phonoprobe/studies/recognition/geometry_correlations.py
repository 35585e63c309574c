"""How well a speaker's probe F1 and KNN distance predict their word error rate, by layer."""

import numpy as np
import pandas as pd
import scipy

from phonoprobe.studies.statistics import Estimate

MEASURES = ("f1", "knn")
CELL_KEYS = ["variable", "layer"]
CONFIDENCE_LEVEL = 0.95
MIN_DEGREES_OF_FREEDOM = 5
GEOMETRY_COLUMNS = [
    "variable", "measure", "layer", "speakers", *Estimate().to_columns("correlation"),
    "pooled_correlation",
]  # fmt: skip


def correlate_within_groups(table: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Estimate Spearman's correlation of `measure` with `wer`, indexed by `CELL_KEYS`.

    Ranks are taken within each `group`, so that no group gap enters the correlation. The interval
    is Fisher's, with Bonett and Wright's variance for rank correlations.
    """
    by_group = table.groupby([*CELL_KEYS, "group"])
    sizes = by_group.wer.transform("size")
    x, y = (by_group[column].rank() / (sizes + 1) - 0.5 for column in (measure, "wer"))
    cells = table.assign(xx=x * x, xy=x * y, yy=y * y).groupby(CELL_KEYS)
    sums, speaker_counts = cells[["xx", "xy", "yy"]].sum(), cells.size()
    degrees, norm = speaker_counts - cells.group.nunique() - 2, np.sqrt(sums.xx * sums.yy)
    correlation = (sums.xy / norm).where((degrees >= MIN_DEGREES_OF_FREEDOM) & (norm >= 1e-12))
    center = np.arctanh(correlation.clip(-1 + 1e-12, 1 - 1e-12))
    quantile = scipy.special.ndtri((1 + CONFIDENCE_LEVEL) / 2)
    half_width = quantile * np.sqrt((1 + correlation**2 / 2) / degrees)
    return speaker_counts.to_frame("speakers").assign(
        correlation=correlation,
        correlation_low=np.tanh(center - half_width),
        correlation_high=np.tanh(center + half_width),
    )


def build_geometry_table(
    speaker_rates: pd.DataFrame, members: pd.DataFrame, geometry: pd.DataFrame
) -> pd.DataFrame:
    """Return the `GEOMETRY_COLUMNS`. `pooled_correlation` ignores the groups.

    `geometry` has `variable`, `layer`, `speaker` and the `MEASURES`, which may be null.
    """
    compared = members.loc[members.reason == "", ["variable", "group", "speaker"]]
    table = compared.merge(geometry).join(speaker_rates.wer, on="speaker")
    parts = []
    for measure in MEASURES:
        rows = table.dropna(subset=measure).astype({measure: float})
        pooled = correlate_within_groups(rows.assign(group=""), measure).correlation
        within = correlate_within_groups(rows, measure)
        parts.append(within.assign(measure=measure, pooled_correlation=pooled).reset_index())
    return pd.concat(parts, ignore_index=True)[GEOMETRY_COLUMNS]
