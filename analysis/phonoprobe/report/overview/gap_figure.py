"""The report's first figure: each group's gap in word errors, and the parts of its gap in F1."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phonoprobe.report.style import GREY, PALETTE, add_legend, create_panels, wrap_label
from phonoprobe.studies.fairness.diagnosis_rule import PART_COLUMNS

ROW_HEIGHT = 0.2  # inches
PART_STYLES = {
    "bias": ("Bias", PALETTE[1]),
    "between_speaker": ("Between-speaker variance", PALETTE[0]),
    "within_speaker": ("Within-speaker variance", PALETTE[5]),
}
MEAN_STYLE: dict[str, Any] = {"color": "black", "marker": "D", "markersize": 3.5, "linewidth": 0.9}
ENCODER_STYLE: dict[str, Any] = {"color": GREY, "marker": "|", "markersize": 8, "linestyle": ""}


def plot_group_gaps(pooled: pd.DataFrame, summary: pd.DataFrame) -> Figure:
    """Plot a row per group of `pooled`, under its corpus. `summary` has the single encoders."""
    titles = {"wer_difference": "Gap in word error rate", "f1_difference": "Gap in phoneme F1"}
    titles = {column: title for column, title in titles.items() if pooled[column].notna().any()}
    row_count = len(pooled) + pooled.corpus.nunique()
    figure, (panels,) = create_panels(1, len(titles), ROW_HEIGHT * row_count + 0.2, sharey=True)
    labels: list[str] = []
    heading_indices = []
    for corpus, rows in pooled.groupby("corpus", sort=False):
        heading_indices.append(len(labels))
        labels.append(wrap_label(corpus, 30, 1))
        for _, row in rows.iterrows():
            keys = ["corpus", "variable", "group"]
            encoder_rows = summary[(summary[keys] == row[keys]).all(axis=1)]
            for axes, column in zip(panels, titles, strict=True):
                _draw_gap(axes, len(labels), row, encoder_rows, column)
            labels.append(wrap_label(f"{row.group} against {row.reference}", 30, 1))
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        direction = "right" if column == "wer_difference" else "left"
        axes.axvline(0, color="black", linewidth=0.6, zorder=1)
        axes.set(title=title, xlabel=f"Points; worse to the {direction}")
        axes.set_ylim(row_count - 0.4, -0.5)
        axes.tick_params(left=False)
        axes.spines.left.set_visible(False)
    panels[0].set_yticks(range(row_count), labels)
    for index in heading_indices:  # the fallback fonts have no bold, and corpus names are ASCII
        panels[0].get_yticklabels()[index].set(family="sans-serif", weight="bold")
    parts = {label: {"color": color, "linewidth": 5} for label, color in PART_STYLES.values()}
    add_legend(figure, {"Mean": MEAN_STYLE, "Encoders": ENCODER_STYLE, **parts})
    return figure


def _draw_gap(axes: Axes, y: int, row: pd.Series, encoder_rows: pd.DataFrame, column: str) -> None:
    if pd.isna(row[column]):
        text = "text or tempo differs" if column == "f1_difference" else "not measured"
        axes.annotate(text, (0, y), (-3, 0), textcoords="offset points", ha="right", va="center")
        return
    ends = {False: 0.0, True: 0.0}  # of the stacked bars, by whether their parts are negative
    for part, (_, color) in PART_STYLES.items() if column == "f1_difference" else ():
        value = 100 * row[PART_COLUMNS[part]]
        axes.barh(y, value, 0.72, left=ends[value < 0], color=color, alpha=0.8, linewidth=0)
        ends[value < 0] += value
    axes.use_sticky_edges = False
    if column == "wer_difference":
        axes.plot(100 * encoder_rows[column], [y] * len(encoder_rows), **ENCODER_STYLE)
    bounds = 100 * row[[f"{column}_low", column, f"{column}_high"]].astype(float)
    axes.plot(bounds, [y] * 3, markevery=[1], **MEAN_STYLE)
