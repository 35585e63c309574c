"""Figures of each encoder's layer curves and peak positions."""

import math
from collections.abc import Collection
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from phonoprobe.report.fingerprint.feature_cells import format_feature_name, list_features
from phonoprobe.report.style import (
    ARCHITECTURE_COLORS,
    GREY,
    MAX_ENCODERS_WITH_BANDS,
    Styles,
    add_legend,
    create_panels,
    get_short_names,
    shorten_model_name,
    wrap_label,
)
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

BASELINE_STYLES = {
    "majority": {"color": GREY, "linestyle": ":", "linewidth": 0.9},
    "log-mel": {"color": GREY, "linestyle": "--", "linewidth": 0.9},
}
DEPTH_LABEL = "Relative depth"
HOLLOW_MARKER_NOTE = "A hollow marker is a peak that is not significantly above chance."

PeakKeys = Collection[tuple[str, str]]  # (encoder, feature)


def find_chance_level_peaks(fingerprints: pd.DataFrame) -> PeakKeys:
    """Return the peaks that are not significantly above chance for most targets and corpora."""
    rows = fingerprints[fingerprints.informative < 0.5]
    return set(zip(rows.encoder, rows.feature, strict=True))


def _create_feature_panels(
    group_count: int, features: list[str], row_height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its titled panels (groups × `features`), wrapped at five per row."""
    row_count = group_count * math.ceil(len(features) / len(FEATURES))
    figure, axes = create_panels(row_count, len(FEATURES), row_height, **options)
    panels = axes.reshape(group_count, -1)
    for panel in panels[:, len(features) :].flat:
        panel.set_visible(False)
    for group, (index, feature) in product(panels, enumerate(features)):
        group[index].set(title=wrap_label(format_feature_name(feature), 18), xlim=(-0.08, 1.08))
        group[index].set_xticks((0, 0.5, 1), ("0", "0.5", "1"))
    figure.supxlabel(DEPTH_LABEL)
    return figure, panels[:, : len(features)]


def plot_layer_curves(
    curves: pd.DataFrame, baselines: pd.DataFrame, labels: dict[str, str], styles: Styles
) -> Figure:
    """Plot a panel per corpus and feature, with a line per encoder and per baseline."""
    corpora, features = list(curves.corpus.unique()), list_features(curves.feature)
    figure, panels = _create_feature_panels(len(corpora), features, 1.4)
    for corpus, row in zip(corpora, panels, strict=True):
        row[0].set_ylabel(wrap_label(corpus, 16))
        for feature, panel in zip(features, row, strict=True):
            lines, levels = (
                table[(table.corpus == corpus) & (table.feature == feature)]
                for table in (curves, baselines)
            )
            if lines.empty:
                panel.text(0.5, 0.5, "skipped", ha="center", color=GREY, transform=panel.transAxes)
                panel.set_yticks([])
                continue
            for level in levels.itertuples():
                panel.axhline(level.score, **BASELINE_STYLES[level.probe])
            for encoder, line in lines.groupby("encoder"):
                style = styles[labels[encoder]]
                panel.plot(line.depth, line.score, linewidth=1, **style)
                if len(labels) <= MAX_ENCODERS_WITH_BANDS:
                    color = style["color"]
                    panel.fill_between(line.depth, line.low, line.high, fc=color, alpha=0.12)
            bottom, top = panel.get_ylim()
            panel.set_ylim(max(bottom, min(-0.25, lines.score.max() - 0.25)), min(top, 1.03))
            panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    add_legend(figure, {**styles, **BASELINE_STYLES})
    return figure


def plot_peak_positions(
    fingerprints: pd.DataFrame, labels: dict[str, str], reference: pd.DataFrame | None
) -> Figure:
    """Plot a panel per feature, with a row per encoder and then a row per `reference` model."""
    reference_labels = [] if reference is None else map(shorten_model_name, reference.model)
    ticks, features = [*labels.values(), *reference_labels], list_features(fingerprints.feature)
    figure, (panels,) = _create_feature_panels(1, features, 0.35 + 0.17 * len(ticks), sharey=True)
    chance_level_peaks = find_chance_level_peaks(fingerprints)
    for feature, panel in zip(features, panels, strict=True):
        if len(rows := fingerprints[fingerprints.feature == feature]):
            y = rows.encoder.map(list(labels).index)
            colors = [ARCHITECTURE_COLORS.get(name, GREY) for name in rows.architecture]
            is_hollow = [(encoder, feature) in chance_level_peaks for encoder in rows.encoder]
            face_colors = pd.Series(colors).mask(is_hollow, "white").tolist()
            panel.hlines(y, rows.position_low, rows.position_high, colors)
            panel.scatter(rows.position, y, 18, face_colors, edgecolors=colors, zorder=3)
            panel.scatter(rows.centre, y, 40, "black", marker="|", linewidths=0.8, zorder=4)
        if reference is not None and feature in FEATURES:
            panel.scatter(reference[feature], range(len(labels), len(ticks)), 14, GREY)
        panel.set(ylim=(len(ticks) - 0.4, -0.6), axisbelow=True)
        panel.set_yticks(range(len(ticks)), [wrap_label(tick, 40, 1) for tick in ticks])
        panel.grid(axis="y", color="#eeeeee")
        panel.tick_params(left=False)
        for label in panel.get_yticklabels()[len(labels) :]:
            label.set_color(GREY)
    legend = {
        name.title(): {"color": color, "marker": "o", "ms": 4}
        for name, color in ARCHITECTURE_COLORS.items()
    }
    add_legend(figure, {**legend, "Center of mass": {"color": "black", "marker": "|", "ls": ""}})
    return figure


def plot_mlp_scores(main: pd.DataFrame, mlp: pd.DataFrame, encoder_styles: Styles) -> Figure:
    """Plot a panel per corpus, with the `main` probe's curves as lines and `mlp` as points."""
    corpora, labels = list(mlp.corpus.unique()), get_short_names(mlp.encoder)
    row_count, column_count = math.ceil(len(corpora) / 4), min(len(corpora), 4)
    figure, axes = create_panels(row_count, column_count, 1.6, sharex=True)
    for (corpus, encoder), points in mlp.groupby(["corpus", "encoder"]):
        panel, style = axes.flat[corpora.index(corpus)], encoder_styles[encoder]
        line = main[(main.corpus == corpus) & (main.encoder == encoder)]
        panel.plot(line.depth, line.score, linewidth=1, **style)
        panel.scatter(points.depth, points.score, 12, style["color"])
        panel.vlines(points.depth, points.low, points.high, style["color"])
        panel.set_title(wrap_label(corpus, 26))
    for panel in axes.flat[len(corpora) :]:
        panel.set_visible(False)
    figure.supxlabel(DEPTH_LABEL)
    add_legend(figure, {label: encoder_styles[encoder] for encoder, label in labels.items()})
    return figure
