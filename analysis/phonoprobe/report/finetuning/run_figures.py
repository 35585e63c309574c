"""Figures of fine-tuning: training curves, and changes by layer and at the best layer."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phonoprobe.report.fairness.layer_figures import mark_significant_layers, pad_y_limits
from phonoprobe.report.style import GREY, Styles, add_legend, create_panels, wrap_label

Labels = Mapping[str, str]

NOISE_FLOOR_COLOR = "#DDDDDD"
KNN_LABELS = {"knn_relative": "Change in relative\nKNN distance", "knn": "Change in\nKNN distance"}
PHASE_LABELS = {"warm-up": "Encoder frozen", "joint": "Encoder unfrozen"}
CURVE_LABELS = {
    "validation_loss": "CTC loss",
    "validation_cer": "Character error",
    "enhancing_accuracy": "Speaker accuracy,\nenhancing",
    "adversarial_accuracy": "Speaker accuracy,\nadversarial",
    "validation_contrastive_loss": "Contrastive loss",
}


def _plot_layer_changes(axes: Axes, changes: pd.DataFrame, group_styles: Styles) -> None:
    """Plot a line per group, the paper's significance bars, and the noise floor as a band."""
    floor = changes.groupby("layer").floor.max()
    axes.fill_between(floor.index, -floor, floor, color=NOISE_FLOOR_COLOR, linewidth=0, zorder=0)
    for index, (group, style) in enumerate(group_styles.items()):
        rows = changes[changes.group == group].sort_values("layer")
        axes.plot(rows.layer, rows.change, **style)
        mark_significant_layers(axes, rows, "change", 0, index, style["color"])
    pad_y_limits(axes, pd.concat([changes.change, floor, -floor]), 0, len(group_styles))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def plot_gain_changes(
    changes: pd.DataFrame, run_labels: Labels, trained_on: Sequence[str], group_styles: Styles
) -> Figure:
    """Plot Herron et al.'s Figure 8: a row per run, and a column per group in `trained_on`."""
    figure, grid = create_panels(len(run_labels), len(trained_on), 1.15, sharex=True)
    for row, (run, label) in zip(grid, run_labels.items(), strict=True):
        for axes, group in zip(row, trained_on, strict=True):
            mask = (changes.run == run) & (changes.trained_on == group)
            _plot_layer_changes(axes, changes[mask], group_styles)
        limits = np.array([axes.get_ylim() for axes in row])
        for axes in row:
            axes.set_ylim(limits.min(), limits.max())
            axes.tick_params(labelleft=axes is row[0])
        row[0].set_ylabel(wrap_label(label, 18))
    for axes, group in zip(grid[0], trained_on, strict=True):
        axes.set_title("Trained on\n" + wrap_label(group, 80 // len(trained_on)))
    figure.supxlabel("Layer")
    figure.supylabel("Change in F1 gain over the balanced probe")
    add_legend(figure, group_styles)
    return figure


def plot_knn_changes(changes: pd.DataFrame, run_labels: Labels, group_styles: Styles) -> Figure:
    """Plot Herron et al.'s Figure 9, with a column per run and a row for absolute distance."""
    figure, grid = create_panels(len(KNN_LABELS), len(run_labels), 1.25, sharex=True)
    for row, (measure, label) in zip(grid, KNN_LABELS.items(), strict=True):
        for axes, run in zip(row, run_labels, strict=True):
            mask = (changes.run == run) & (changes.measure == measure)
            _plot_layer_changes(axes, changes[mask], group_styles)
        row[0].set_ylabel(label)
    for axes, label in zip(grid[0], run_labels.values(), strict=True):
        axes.set_title(label)
    figure.supxlabel("Layer")
    add_legend(figure, group_styles)
    return figure


def plot_paired_changes(verdicts: pd.DataFrame, measure_labels: Labels, styles: Styles) -> Figure:
    """Plot each change and its interval by group and measure. `styles` is keyed by `label`."""
    groups = verdicts.groupby(["variable", "group"], sort=False)
    offsets = {label: 0.7 * ((i + 0.5) / len(styles) - 0.5) for i, label in enumerate(styles)}
    figure, grid = create_panels(1, len(measure_labels), 0.4 + 0.42 * len(groups), sharey=True)
    for axes, (measure, title) in zip(grid[0], measure_labels.items(), strict=True):
        for index, (_, rows) in enumerate(groups):
            for row in rows[rows.measure == measure].itertuples():
                y, color = index + offsets[row.label], styles[row.label]["color"]
                axes.plot([row.change_low, row.change_high], [y, y], color=color)
                axes.plot(row.change, y, "o", color=color, markersize=3)
        margin = verdicts.margin[verdicts.measure == measure].max()
        axes.axvline(0, color="black", linewidth=0.6, zorder=0)
        for x in (-margin, margin):
            axes.axvline(x, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
        axes.locator_params("x", nbins=4)
        axes.set(title=title, ylim=(len(groups) - 0.5, -0.5))
    grid[0, 0].set_yticks(range(len(groups)), [wrap_label(group, 22) for (_, group), _ in groups])
    figure.supxlabel("Change, paired by speaker")
    add_legend(figure, styles)
    return figure


def plot_training_curves(curve: pd.DataFrame, styles: Styles) -> Figure:
    """Plot a row per phase and a column per validation metric. `styles` is keyed by `label`."""
    figure, grid = create_panels(len(PHASE_LABELS), len(CURVE_LABELS), 1.15, sharex="row")
    for row, (phase, phase_label) in zip(grid, PHASE_LABELS.items(), strict=True):
        for axes, metric in zip(row, CURVE_LABELS, strict=True):
            points = curve[curve.phase == phase].dropna(subset=metric)
            for label, rows in points.groupby("label", sort=False):
                axes.plot(rows.step, rows[metric], marker="o", markersize=2, **styles[label])
            axes.xaxis.set_major_locator(MaxNLocator(2, integer=True))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            axes.ticklabel_format(axis="y", useOffset=False)
            axes.set_visible(axes is row[0] or len(points) > 0)
        row[0].set_ylabel(phase_label)
    for column, title in zip(grid.T, CURVE_LABELS.values(), strict=True):
        next((axes for axes in column if axes.get_visible()), column[0]).set_title(title)
    figure.supxlabel("Step within the phase")
    add_legend(figure, styles)
    return figure
