"""A chart of each claim's estimate against the value that its paper prints."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phonoprobe.report.style import FIGURE_WIDTH, GREY, PALETTE, add_legend
from phonoprobe.studies.claims.claim_rule import VERDICTS, ClaimRange

COLUMN_COUNT, ROW_HEIGHT, PANEL_MARGIN = 3, 0.17, 2.6  # columns, inches, rows
CLAIMED_COLOR = "#E4F2EC"
VERDICT_COLORS = dict(zip(VERDICTS, (PALETTE[2], PALETTE[1], PALETTE[0], GREY), strict=True))
PRINTED_STYLE: dict[str, Any] = {"color": "black", "marker": "|", "markersize": 5, "linewidth": 0.7}
UNIT_LABELS = {
    "% of F1": "Gap in F1 (%)",
    "points of F1": "Points of F1",
    "% of distance": "Difference in KNN distance (%)",
    "r": "Correlation",
    "of depth": "Relative depth, or a difference in it",
    "of score": "Difference in score",
}


def plot_claims(claims: pd.DataFrame) -> Figure:
    """Plot a panel per unit, with a row for each of `claims`, which must have a `value`."""
    panels = sorted((rows for _, rows in claims.groupby("unit")), key=len, reverse=True)
    columns: list[list[pd.DataFrame]] = [[] for _ in range(min(COLUMN_COUNT, len(panels)))]
    for rows in panels:
        min(columns, key=_measure_column).append(rows)
    height = ROW_HEIGHT * max(map(_measure_column, columns)) + 0.5
    figure = Figure((FIGURE_WIDTH, height), layout="constrained")
    cells = figure.add_gridspec(1, len(columns))
    for column_index, column in enumerate(columns):
        ratios = [len(rows) for rows in column]
        grid = cells[column_index].subgridspec(len(column), 1, height_ratios=ratios)
        for index, rows in enumerate(column):
            _draw_panel(figure.add_subplot(grid[index]), rows)
    legend: dict[str, dict[str, Any]] = {
        verdict.removesuffix(" on this data").capitalize(): _get_style(verdict)
        for verdict in VERDICTS
        if verdict in set(claims.verdict)
    }
    legend |= {"Printed": PRINTED_STYLE, "Claimed range": {"color": CLAIMED_COLOR, "linewidth": 7}}
    add_legend(figure, legend)
    return figure


def _measure_column(panels: list[pd.DataFrame]) -> float:
    return sum(len(rows) + PANEL_MARGIN for rows in panels)


def _get_style(verdict: str) -> dict[str, Any]:
    return {"color": VERDICT_COLORS[verdict], "marker": "o", "markersize": 3.5}


def _draw_panel(axes: Axes, rows: pd.DataFrame) -> None:
    for y, row in enumerate(rows.itertuples()):
        axes.plot([row.low, row.value, row.high], [y] * 3, markevery=[1], **_get_style(row.verdict))
        axes.plot([row.printed_min, row.printed_max], [y + 0.22] * 2, **PRINTED_STYLE)
    axes.axvline(0, color=GREY, linewidth=0.6, zorder=1)
    axes.update_datalim([(bound, 0) for bound in rows.bound])
    axes.margins(x=0.12)
    limits = axes.get_xlim()
    for y, row in enumerate(rows.itertuples()):
        low, high = np.clip(ClaimRange(row.side, row.bound, row.size).get_claimed_range(), *limits)
        axes.barh(y, high - low, 0.86, left=low, color=CLAIMED_COLOR, zorder=0)
    unit = rows.unit.iloc[0]
    axes.set(xlim=limits, ylim=(len(rows) - 0.45, -0.55), xlabel=UNIT_LABELS.get(unit, unit))
    axes.set_yticks(range(len(rows)), rows.claim)
    axes.tick_params(left=False)
    axes.locator_params("x", nbins=5)
