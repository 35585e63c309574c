"""Figures of word error rates by group, and of their correlation with the probes' measures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from phonoprobe.report.style import Styles, add_legend, create_panels, wrap_label

MARKERS = "osD^vPX*"
MEASURE_TITLES = {"f1": "Probe F1", "knn": "KNN distance"}


def plot_error_rates(rates: pd.DataFrame, styles: Styles) -> Figure:
    """Plot each group's word error rate and its gap, with an interval per system."""
    groups = rates.groupby(["variable", "group"], sort=False)
    systems = list(rates.encoder.unique())
    height = 0.2 + len(groups) * max(0.26, 0.09 * len(systems))
    figure, grid = create_panels(1, 2, height, sharey=True)
    titles = {"wer": "Word error rate (%)", "wer_difference": "Gap to the reference (points)"}
    markers = {
        name: styles[name] | {"marker": MARKERS[index % len(MARKERS)], "markersize": 3}
        for index, name in enumerate(systems)
    }
    for axes, (column, title) in zip(grid[0], titles.items(), strict=True):
        for index, (_, table) in enumerate(groups):
            for _, row in table.iterrows():
                y = index + 0.7 * ((systems.index(row.encoder) + 0.5) / len(systems) - 0.5)
                bounds = [100 * row[f"{column}_low"], 100 * row[f"{column}_high"]]
                axes.plot(bounds, [y, y], **styles[row.encoder])
                axes.plot(100 * row[column], y, **markers[row.encoder])
        axes.set(title=title, ylim=(len(groups) - 0.5, -0.5))
    grid[0, 0].set_xlim(left=0)
    grid[0, 1].axvline(0, color="black", linewidth=0.6, zorder=0)
    labels = [
        wrap_label(f"{group} (reference)" if set(table.verdict) == {"reference"} else group, 26)
        for (_, group), table in groups
    ]
    grid[0, 0].set_yticks(np.arange(len(groups)), labels)
    add_legend(figure, markers)
    return figure


def plot_geometry_correlations(geometry: pd.DataFrame, styles: Styles, has_bands: bool) -> Figure:
    """Plot the within-group correlation of each measure with word error rate, by depth."""
    figure, grid = create_panels(1, 2, 1.6, sharex=True, sharey=True)
    for axes, (measure, title) in zip(grid[0], MEASURE_TITLES.items(), strict=True):
        for system, rows in geometry[geometry.measure == measure].groupby("encoder", sort=False):
            depths = rows.layer / max(geometry.layer[geometry.encoder == system].max(), 1)
            axes.plot(depths, rows.correlation, **styles[system])
            if has_bands:
                bounds = rows.correlation_low, rows.correlation_high
                axes.fill_between(depths, *bounds, color=styles[system]["color"], alpha=0.12, lw=0)
        axes.axhline(0, color="black", linewidth=0.6, zorder=0)
        axes.set(title=title, xlabel="Relative depth", ylim=(-1, 1))
    grid[0, 0].set_ylabel("Correlation with WER")
    add_legend(figure, {name: styles[name] for name in geometry.encoder.unique()})
    return figure
