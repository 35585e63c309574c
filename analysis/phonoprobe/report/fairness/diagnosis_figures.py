"""Figures of the diagnoses and of the embeddings' geometry (Herron et al., Figures 1 and 10)."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from phonoprobe.report.style import (
    GREY,
    PALETTE,
    Styles,
    add_legend,
    assign_line_styles,
    create_panels,
    wrap_label,
)
from phonoprobe.studies.fairness.diagnosis_rule import PART_COLUMNS

BASELINE_LABEL = "log-mel features"
PLOTTED_LAYER_COUNT = 5
PART_TITLES = {
    "gap": "Gap",
    "bias": "Bias",
    "between_speaker": "Between speakers",
    "within_speaker": "Within speakers",
}


def plot_diagnosis_evidence(
    summary: pd.DataFrame, encoder_styles: Styles, f1_margin: float
) -> Figure:
    """Plot each group's gap and its parts, with confidence intervals and the log-mel baseline.

    A panel is omitted if `summary` lacks its column.
    """
    titles = {
        PART_COLUMNS[p]: title for p, title in PART_TITLES.items() if PART_COLUMNS[p] in summary
    }
    keys = ["variable", "group", "reference"]
    styles = {name: encoder_styles[name] for name in summary.encoder.unique()}
    baseline = summary.dropna(subset="f1_difference").drop_duplicates(keys).set_index(keys)
    baseline = baseline.filter(regex="^log_mel_").rename(
        columns=lambda c: c.removeprefix("log_mel_")
    )
    if len(baseline := baseline.dropna(how="all")) and len(baseline.columns):
        summary = pd.concat([summary, baseline.reset_index().assign(encoder=BASELINE_LABEL)])
        styles[BASELINE_LABEL] = {"color": GREY}
    groups, encoders = summary.groupby(keys, sort=False), list(styles)
    height = 0.55 + len(groups) * max(0.36, 0.1 * len(encoders))
    figure, grid = create_panels(1, len(titles), height, sharex=True, sharey=True)
    for axes, (column, title) in zip(grid[0], titles.items(), strict=True):
        for index, (_, table) in enumerate(groups):
            for _, row in table.iterrows():
                y = index + 0.7 * ((encoders.index(row.encoder) + 0.5) / len(encoders) - 0.5)
                value, *bounds = 100 * row[[column, f"{column}_low", f"{column}_high"]]
                axes.plot(bounds, [y, y], color=styles[row.encoder]["color"])
                axes.plot(value, y, "o", color=styles[row.encoder]["color"], markersize=3)
            if column == "f1_difference" and (table.diagnosis == "confounded").all():
                axes.text(0.02, index, "confounded", transform=axes.get_yaxis_transform())
        axes.axvline(0, color="black", linewidth=0.6, zorder=0)
        axes.axvline(-100 * f1_margin, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
        axes.locator_params("x", nbins=4)
        axes.set(title=title, xlabel="Points of F1", ylim=(len(groups) - 0.5, -0.5))
    labels = [wrap_label(f"{group} against {reference}", 22) for (_, group, reference), _ in groups]
    grid[0, 0].set_yticks(np.arange(len(groups)), labels)
    add_legend(figure, styles)
    return figure


def plot_parts_by_layer(parts: pd.DataFrame, encoder_styles: Styles, has_bands: bool) -> Figure:
    """Plot the gap and its parts by relative depth, with a row of panels per group."""
    groups = parts.groupby("group", sort=False)
    styles = {name: encoder_styles[name] for name in parts.encoder.unique()}
    figure, grid = create_panels(len(groups), len(PART_TITLES), 0.95, sharex=True, sharey=True)
    for row, (group, table) in zip(grid, groups, strict=True):
        for axes, (part, title) in zip(row, PART_TITLES.items(), strict=True):
            for encoder, curve in table[table.part == part].groupby("encoder"):
                depths, color = curve.layer / max(curve.layer.max(), 1), styles[encoder]["color"]
                axes.plot(depths, 100 * curve.value, **styles[encoder])
                if has_bands:
                    bounds = 100 * curve.low, 100 * curve.high
                    axes.fill_between(depths, *bounds, color=color, alpha=0.1, linewidth=0)
            axes.axhline(0, color="black", linewidth=0.6, zorder=0)
            axes.set(title=title if row[0] is grid[0, 0] else "")
        row[0].set_ylabel(wrap_label(group, 14))
    for axes in grid[-1]:
        axes.set(xlabel="Relative depth", xticks=(0, 0.5, 1))
    add_legend(figure, styles)
    return figure


def plot_simulated_examples(points: pd.DataFrame, boundaries: pd.DataFrame) -> Figure:
    """Plot simulated groups and the decision boundary of a probe trained on each."""
    scenarios = points.groupby("world", sort=False)
    styles = assign_line_styles(boundaries.trained_on)
    figure, grid = create_panels(1, len(scenarios), 1.3, sharex=True, sharey=True)
    for axes, (scenario, table) in zip(grid[0], scenarios, strict=True):
        for (group, phoneme), cluster in table.groupby(["group", "phoneme"]):
            marker, color = "o" if phoneme == 1 else "x", styles[group]["color"]
            axes.scatter(cluster.x, cluster.y, 6, color, marker=marker, linewidths=0.6, alpha=0.6)
        for line in boundaries[boundaries.world == scenario].itertuples():
            second_point = (line.x - line.normal_y, line.y + line.normal_x)
            axes.axline((line.x, line.y), second_point, **styles[line.trained_on])
        axes.set(title=scenario, xticks=[], yticks=[])
    add_legend(figure, styles)
    return figure


def plot_speaker_tokens(tokens: pd.DataFrame) -> Figure:
    """Plot one speaker's tokens at several layers, and two measures of their dispersion."""
    layers = np.unique(np.linspace(0, tokens.layer.max(), PLOTTED_LAYER_COUNT).round().astype(int))
    phonemes, width_ratios = tokens.groupby("phone", sort=False), [*[1] * len(layers), 1.5]
    figure, grid = create_panels(len(phonemes), len(width_ratios), 0.85, width_ratios=width_ratios)
    measures = {"to_mean": "To the mean", "knn": "To the nearest neighbors"}
    styles = {label: {"color": PALETTE[index]} for index, label in enumerate(measures.values(), 1)}
    for row, (phone, table) in zip(grid, phonemes, strict=True):
        for axes, layer in zip(row, layers, strict=False):
            background, foreground = tokens[tokens.layer == layer], table[table.layer == layer]
            axes.scatter(background.pc1, background.pc2, 5, "#CCCCCC", linewidths=0)
            axes.scatter(foreground.pc1, foreground.pc2, 9, PALETTE[0], linewidths=0)
            axes.set(xticks=[], yticks=[], title=f"Layer {layer}" if row[0] is grid[0, 0] else "")
        for column, label in measures.items():
            row[-1].plot(table.groupby("layer")[column].first(), **styles[label])
        row[-1].set(xticks=layers, ylim=(0, None))
        row[0].set_ylabel(phone)
    grid[0, -1].set_title("Squared distance")
    grid[-1, -1].set_xlabel("Layer")
    add_legend(figure, styles)
    return figure
