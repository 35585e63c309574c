"""Figures of results per phoneme (Herron et al., Figures 2, 5, 7 and 14-16)."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from phonoprobe.report.style import GREY, PALETTE, Styles, add_legend, create_panels, wrap_label

ROW_HEIGHT = 0.095  # inches per phoneme
STAR_THRESHOLDS = (0.05, 0.01, 0.001)  # p-values


def _draw_heatmap(axes: Axes, table: pd.DataFrame, column: str, **options: Any) -> AxesImage:
    cells = table.pivot_table(column, "phone", "layer")
    axes.set_yticks(range(len(cells)), cells.index, fontsize=6)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.set_xlabel("Layer")
    return axes.imshow(cells, aspect="auto", interpolation="none", **options)


def plot_phoneme_heatmaps(
    phonemes: pd.DataFrame, column: str, label: str, max_value: float | None
) -> Figure:
    """Plot a phoneme × layer heatmap per encoder. They share a scale if `max_value` is given."""
    encoders = phonemes.groupby("encoder", sort=False)
    height = ROW_HEIGHT * max(phonemes.phone.nunique(), 8) + (0.3 if max_value else 0.8)
    figure, grid = create_panels(1, len(encoders), height, sharey=True)
    for axes, (encoder, table) in zip(grid[0], encoders, strict=True):
        norm = Normalize(0 if max_value else None, max_value)
        image = _draw_heatmap(axes, table, column, norm=norm)
        axes.set_title(wrap_label(encoder, 90 // len(encoders)))
        if not max_value:
            figure.colorbar(image, location="bottom", ticks=MaxNLocator(3), label=label)
    if max_value:
        figure.colorbar(image, ax=grid[0, -1], aspect=30, label=label)
    return figure


def plot_phoneme_knn(phonemes: pd.DataFrame, knn: pd.DataFrame, groups: list[str]) -> Figure:
    """Plot one encoder's relative KNN distance as a phoneme × layer heatmap per group."""
    table = pd.concat([phonemes, knn.assign(phone=" all", knn_relative=knn.relative)])
    height = ROW_HEIGHT * max(table.phone.nunique(), 8)
    figure, grid = create_panels(1, len(groups), height, sharey=True)
    norm = CenteredNorm(1, max((table.knn_relative - 1).abs().max(), 0.01))
    for axes, group in zip(grid[0], groups, strict=True):
        if len(rows := table[table.group == group]):
            _draw_heatmap(axes, rows, "knn_relative", norm=norm, cmap="RdBu_r")
        axes.set_title(wrap_label(group, 80 // len(groups)))
    figure.colorbar(
        ScalarMappable(norm, "RdBu_r"), ax=grid[0, -1], aspect=20, label="Relative distance"
    )
    return figure


def plot_knn_against_f1(
    phonemes: pd.DataFrame, correlations: pd.DataFrame, group_styles: Styles
) -> Figure:
    """Plot one panel per encoder, with one point per phoneme, layer and group."""
    figure, grid = create_panels(1, len(correlations), 1.3, sharey=True)
    for axes, row in zip(grid[0], correlations.itertuples(), strict=True):
        points = phonemes[phonemes.encoder == row.encoder].sample(frac=1, random_state=0)
        colors = [group_styles[group]["color"] for group in points.group]
        axes.scatter(points.knn, points.f1, 6, colors, alpha=0.6, linewidths=0, rasterized=True)
        p_label = "p < 0.001" if row.p < 0.001 else f"p = {row.p:.3f}"
        r_label = f"r = {row.r:z.2f}".replace("-", "−")
        axes.set_title(f"{wrap_label(row.encoder, 26)}\n{r_label}, {p_label}")
    grid[0, 0].set_ylabel("F1")
    figure.supxlabel("KNN distance")
    add_legend(figure, group_styles)
    return figure


def plot_phoneme_gains(gains: pd.DataFrame, groups: list[str], encoder_styles: Styles) -> Figure:
    """Plot in-domain gain with one panel per group and one bar per phoneme and encoder."""
    phones, encoders = sorted(set(gains.phone)), gains.encoder.unique()
    figure, grid = create_panels(len(groups), 1, 0.75, sharex=True, sharey=True)
    width = 0.8 / len(encoders)
    for axes, group in zip(grid[:, 0], groups, strict=True):
        for index, encoder in enumerate(encoders):
            bars = gains[(gains.group == group) & (gains.encoder == encoder)]
            positions = np.searchsorted(phones, bars.phone) + (index + 0.5) * width - 0.4
            axes.bar(positions, bars.gain, width, color=encoder_styles[encoder]["color"])
            for x, bar in zip(positions, bars.itertuples(), strict=True):
                if star_count := sum(bar.gain_p < threshold for threshold in STAR_THRESHOLDS):
                    axes.annotate(
                        "\n".join("*" * star_count), (x, bar.gain), (0, -2), ha="center", size=8,
                        textcoords="offset points", va="bottom" if bar.gain > 0 else "top",
                        linespacing=0.45,
                    )  # fmt: skip
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.margins(0.01, 0.2)
        axes.set_ylabel(wrap_label(group, 16))
        axes.set_xticks(range(len(phones)), phones)
    figure.supylabel("In-domain F1 minus balanced F1")
    add_legend(figure, {name: encoder_styles[name] for name in encoders})
    return figure


def plot_separability(table: pd.DataFrame, group_count: int) -> Figure:
    """Plot per encoder the mean F1 over phonemes and, below it, each phoneme's deviation."""
    encoders, row_count = table.groupby("encoder", sort=False), max(table.phone.nunique(), 12)
    height, ratios = (ROW_HEIGHT * row_count + 0.8) / 2, [8, row_count]
    figure, grid = create_panels(2, len(encoders), height, sharex="col", height_ratios=ratios)
    norm = CenteredNorm(0, max(table.relative.abs().max(), 0.01))
    for (top_axes, bottom_axes), (encoder, rows) in zip(grid.T, encoders, strict=True):
        top_axes.plot(rows.groupby("layer").mean_f1.first(), color=PALETTE[1])
        top_axes.axhline(1 / group_count, color=GREY, linewidth=0.6, linestyle="--")
        top_axes.set(title=wrap_label(encoder, 26), ylim=(0, 1))
        image = _draw_heatmap(bottom_axes, rows, "relative", norm=norm, cmap="RdBu_r")
    grid[0, 0].set_ylabel("Mean F1")
    figure.colorbar(image, ax=grid[1, -1], aspect=30, label="F1 minus the mean")
    return figure
