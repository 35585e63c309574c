"""The three figures of Roll et al.: t-SNE by depth, mean peaks, and smoothed trajectories."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from phonoprobe.report import style
from phonoprobe.report.fingerprint.peak_figures import DEPTH_LABEL, PeakKeys
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

BAR_WIDTH = 0.38
UNLABELLED_COLOR = "#cccccc"
# Paul Tol's colorblind-safe colors. They differ from `PALETTE`, which encodes speaker groups.
TEXT_COLORS = (
    "#332288", "#88CCEE", "#44AA99", "#117733", "#DDCC77", "#CC6677", "#882255", "#AA4499",
    "#661100", "#6699CC", "#AA4466", "#4477AA",
)  # fmt: skip


def plot_mean_peaks(means: pd.DataFrame, peaks: pd.DataFrame, hollow: PeakKeys = ()) -> Figure:
    """Plot a bar per feature and architecture, and a point per model, unfilled if in `hollow`."""
    figure, ((panel,),) = style.create_panels(1, 1, 1.4)
    legend = {}
    for index, (architecture, color) in enumerate(style.ARCHITECTURE_COLORS.items()):
        models = peaks[peaks.architecture == architecture]
        if models.empty:
            continue
        rows = means[means.architecture == architecture].set_index("feature").reindex(FEATURES)
        x = np.arange(len(FEATURES)) + (index - 0.5) * BAR_WIDTH
        panel.bar(x, rows["mean"], BAR_WIDTH, color=color, alpha=0.4)
        panel.errorbar(x, rows["mean"], rows["sem"], fmt="_", color="black", lw=0.8, capsize=2)
        offsets = np.linspace(-0.4, 0.4, len(models) + 2)[1:-1, None] * BAR_WIDTH
        faces = ["white" if key in hollow else color for key in product(models.model, FEATURES)]
        options = {"edgecolors": color, "linewidths": 0.6, "clip_on": False}
        panel.scatter(x + offsets, models[list(FEATURES)], 8, faces, **options)
        legend[f"{architecture.title()} ({len(models)})"] = {"color": color, "linewidth": 5}
    panel.set_xticks(range(len(FEATURES)), [feature.title() for feature in FEATURES])
    panel.set(ylabel="Peak position", ylim=(0, 1), xlim=(-0.5, len(FEATURES) - 0.5))
    style.add_legend(figure, legend)
    return figure


def plot_trajectories(trajectories: pd.DataFrame) -> Figure:
    """Plot a panel per architecture, with a line per feature."""
    names = [name for name in style.ARCHITECTURE_COLORS if name in set(trajectories.architecture)]
    styles = style.assign_line_styles(FEATURES)
    figure, (panels,) = style.create_panels(1, len(names), 1.6, sharey=True)
    for name, panel in zip(names, panels, strict=True):
        for feature, line in trajectories[trajectories.architecture == name].groupby("feature"):
            panel.plot(line.depth, line.score, **styles[feature])
            color = styles[feature]["color"]
            panel.fill_between(line.depth, line.low, line.high, fc=color, alpha=0.12)
        panel.set(title=f"{name.title()}s", xlabel=DEPTH_LABEL, xlim=(0, 1))
    panels[0].set(ylabel="Scaled score", ylim=(-0.05, 1.05))
    features = set(trajectories.feature)
    style.add_legend(figure, {name.title(): styles[name] for name in FEATURES if name in features})
    return figure


def plot_tsne_projections(points: pd.DataFrame, group_styles: style.Styles) -> Figure:
    """Plot a row per encoder and a column per depth, with the largest groups in color."""
    largest_groups = points.group.value_counts().index[: len(style.PALETTE)]
    palette = {group: group_styles[group]["color"] for group in sorted(largest_groups)}
    columns = [(depth, False) for depth in sorted(points.depth.unique())]
    if points.text.max() > 0:
        columns.append((points.depth.max(), True))
    encoders = list(points.encoder.unique())
    figure, axes = style.create_panels(len(encoders), len(columns), 1.25)
    for encoder, panels in zip(encoders, axes, strict=True):
        panels[0].set_ylabel(style.wrap_label(style.shorten_model_name(encoder), 22), fontsize=7)
        for (depth, by_text), panel in zip(columns, panels, strict=True):
            rows = points[(points.encoder == encoder) & (points.depth == depth)]
            if by_text:
                title, colors = f"{depth:.0%}, by text", rows.text.map(dict(enumerate(TEXT_COLORS)))
            else:
                title = f"{100 * depth:g}% (layer {rows.layer.max()})"
                colors = rows.group.map(palette)
            panel.scatter(rows.x, rows.y, 6, colors.fillna(UNLABELLED_COLOR).tolist(), linewidths=0)
            panel.set(title=title, xticks=[], yticks=[])
            panel.spines[:].set(visible=True, color=UNLABELLED_COLOR)
    marker = {"marker": "o", "ms": 4, "ls": ""}
    style.add_legend(figure, {group: {"color": palette[group], **marker} for group in palette})
    return figure
