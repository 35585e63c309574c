"""Layer-wise curves for each speaker group (Herron et al., Figures 3, 4, 6 and 11-13)."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phonoprobe.report.style import GREY, Styles, add_legend, create_panels, wrap_label

ALPHA = 0.05
BAR_SPACING = 0.028  # fraction of a panel's height


def mark_significant_layers(
    axes: Axes, rows: pd.DataFrame, column: str, null_value: float, bar_index: int, color: str
) -> None:
    """Draw a bar at layers where `<column>_p` < `ALPHA`: at the top if above `null_value`."""
    significant = rows[rows[f"{column}_p"] < ALPHA]
    offset = 0.02 + bar_index * BAR_SPACING
    heights = (significant[column] > null_value).map({True: 1 - offset, False: offset})
    starts, ends = significant.layer - 0.5, significant.layer + 0.5
    axes.hlines(heights, starts, ends, color, linewidth=1.3, transform=axes.get_xaxis_transform())


def pad_y_limits(axes: Axes, values: pd.Series, null_value: float, bar_count: int) -> None:
    """Reserve space for `bar_count` significance bars on both sides, and mark `null_value`."""
    low, high = min(values.min(), null_value - 1e-3), max(values.max(), null_value + 1e-3)
    fraction = min(0.05 + bar_count * BAR_SPACING, 0.3)
    padding = (high - low) * fraction / (1 - 2 * fraction)
    axes.set_ylim(low - padding, high + padding)
    axes.axhline(null_value, color=GREY, linewidth=0.6, zorder=0)


def plot_overview(f1: pd.DataFrame, groups: Sequence[str], encoder_styles: Styles) -> Figure:
    """Plot one column per group, one row per measure and one line per encoder."""
    measures = {
        "F1 minus\nthe mean": (f1[f1.trained_on == ""], "relative"),
        "In-domain\ngain": (f1[f1.trained_on == f1.group], "gain"),
    }
    figure, grid = create_panels(len(measures), len(groups), 0.9, sharex=True, sharey="row")
    for row, (label, (table, column)) in zip(grid, measures.items(), strict=True):
        for axes, group in zip(row, groups, strict=True):
            for encoder, line in table[table.group == group].groupby("encoder", sort=False):
                depth = line.layer / max(line.layer.max(), 1)
                axes.plot(depth, 100 * line[column], linewidth=0.9, **encoder_styles[encoder])
            axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)
        row[0].set_ylabel(label)
    for axes, group in zip(grid[0], groups, strict=True):
        axes.set(title=wrap_label(group, 80 // len(groups)), xticks=[0, 0.5, 1])
    figure.supxlabel("Relative depth")
    add_legend(figure, {name: encoder_styles[name] for name in f1.encoder.unique()})
    return figure


def plot_f1_by_training_group(
    f1: pd.DataFrame, column: str, training_groups: Sequence[str], group_styles: Styles, label: str
) -> Figure:
    """Plot one row per encoder, one column per training group and one line per test group.

    The training group "" denotes the balanced probe.
    """
    encoders, column_count = f1.groupby("encoder", sort=False), len(training_groups)
    height = 0.98 if len(encoders) > 1 else 1.35
    figure, grid = create_panels(len(encoders), column_count, height, sharex="row", sharey="row")
    for row, (encoder, table) in zip(grid, encoders, strict=True):
        values = table[column][table.trained_on.isin(training_groups)]
        for axes, trained_on in zip(row, training_groups, strict=True):
            for bar_index, (group, style) in enumerate(group_styles.items()):
                line = table[(table.trained_on == trained_on) & (table.group == group)]
                axes.plot(line.layer, line[column], **style)
                mark_significant_layers(axes, line, column, 0, bar_index, style["color"])
            pad_y_limits(axes, values, 0, len(group_styles))
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        row[0].set_ylabel(wrap_label(encoder, 13), fontsize=7)
    for axes, trained_on in zip(grid[0], training_groups, strict=True):
        axes.set_title("Trained on\n" + wrap_label(trained_on or "all groups", 80 // column_count))
    figure.supxlabel("Layer")
    figure.supylabel(label)
    add_legend(figure, group_styles)
    return figure


def plot_relative_knn(knn: pd.DataFrame, groups: Sequence[str], encoder_styles: Styles) -> Figure:
    """Plot relative KNN distance with one panel per group and one line per encoder."""
    figure, grid = create_panels(1, len(groups), 1.2, sharex=True, sharey=True)
    for axes, group in zip(grid[0], groups, strict=True):
        for encoder, table in knn[knn.group == group].groupby("encoder", sort=False):
            depth, significant = table.layer / table.layer.max(), table.relative_p < ALPHA
            style = encoder_styles[encoder]
            axes.plot(depth, table.relative, **style)
            axes.plot(depth[significant], table.relative[significant], ".", color=style["color"])
        axes.axhline(1, color=GREY, linewidth=0.6, zorder=0)
        axes.set(title=wrap_label(group, 80 // len(groups)), xticks=[0, 0.5, 1])
    grid[0, 0].set_ylabel("Relative distance")
    figure.supxlabel("Relative depth")
    add_legend(figure, {name: encoder_styles[name] for name in knn.encoder.unique()})
    return figure
