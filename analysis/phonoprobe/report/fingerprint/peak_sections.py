"""Report sections on each encoder's curves and peaks, and their details for the appendix."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.io.tables import Tables, read_csvs
from phonoprobe.report import markdown
from phonoprobe.report.fingerprint import peak_figures
from phonoprobe.report.fingerprint.feature_cells import (
    TableRows,
    build_encoder_rows,
    get_encoder_labels,
)
from phonoprobe.report.markdown import ReportSection, format_interval, format_number
from phonoprobe.report.style import MAX_ENCODERS_WITH_BANDS, read_encoder_styles
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.fingerprint.probe_targets import ACOUSTIC_TRACKS, FEATURES, TRACK_STATISTICS

CORPORA_PER_FIGURE = 4
REPORTED_DELTAS = (
    ("acoustic", "gender"), ("gender", "phoneme"), ("accent", "phoneme"), ("gender", "duration"),
)  # fmt: skip

_render_text = partial(render_macro, "fingerprint/peaks")


def build_fingerprint_section(results_directory: Path) -> ReportSection:
    """Report the skipped targets, and every encoder's curves and peaks."""
    section, tables = ReportSection("fingerprint"), read_csvs(results_directory / "fingerprint")
    if "tasks" not in tables:
        return section
    if skipped := list(_describe_skipped_targets(tables["tasks"])):
        section.add_paragraph(markdown.escape_markdown(" ".join(skipped)))
    if "fingerprints" not in tables:
        return section
    encoders = tables["encoders"]
    labels = _get_untapped_labels(encoders)
    encoder_styles = read_encoder_styles(results_directory)
    styles = {labels[name]: style for name, style in encoder_styles.items() if name in labels}
    curves = tables["curves"].query("probe == 'main' and encoder in @labels")
    user_features = list(curves.feature[~curves.feature.isin(FEATURES)].unique())
    section.add_paragraph(_render_text("method", encoder=encoders.iloc[0], columns=user_features))
    corpora = list(curves.corpus.unique())
    caption = _render_text("curves", has_bands=len(labels) <= MAX_ENCODERS_WITH_BANDS)
    for offset in range(0, len(corpora), CORPORA_PER_FIGURE):
        page = curves[curves.corpus.isin(corpora[offset : offset + CORPORA_PER_FIGURE])]
        plot = partial(peak_figures.plot_layer_curves, page, tables["baselines"], labels, styles)
        section.add_figure(f"fingerprint-curves-{offset}", plot, caption)
    _add_peaks(section, tables, labels)
    return section


def _get_untapped_labels(encoders: pd.DataFrame) -> dict[str, str]:
    """Return the labels of the encoders that read block outputs, or of all if there are none."""
    untapped = set(encoders.encoder[encoders.role.isin(["model", "random"])])
    labels = get_encoder_labels(encoders)
    return {name: label for name, label in labels.items() if name in untapped} or labels


def _describe_skipped_targets(tasks: pd.DataFrame) -> Iterator[str]:
    for (corpus, feature), rows in tasks.groupby(["corpus", "feature"], sort=False):
        for reason, skipped in rows[rows.reason != ""].groupby("reason"):
            subject = feature if len(skipped) == len(rows) else ", ".join(skipped.target)
            yield f"Skipped in {corpus}: {subject}, because {reason}."


def _add_peaks(section: ReportSection, tables: Tables, labels: dict[str, str]) -> None:
    peaks = tables["fingerprints"].merge(tables["encoders"][["encoder", "architecture"]])
    peaks, reference = peaks[peaks.encoder.isin(list(labels))], tables.get("reference")
    plot = partial(peak_figures.plot_peak_positions, peaks, labels, reference)
    note = peak_figures.HOLLOW_MARKER_NOTE
    caption = _render_text("peaks", note=note, has_reference=reference is not None)
    section.add_figure("fingerprint-peaks", plot, caption)


def build_fingerprint_details_section(results_directory: Path) -> ReportSection:
    """Tabulate the peaks, curve shapes, deltas and acoustic targets, if any were computed."""
    section = ReportSection("fingerprint-details")
    tables = read_csvs(results_directory / "fingerprint")
    if "fingerprints" not in tables:
        return section
    labels = get_encoder_labels(tables["encoders"])
    chance_level_peaks = peak_figures.find_chance_level_peaks(tables["fingerprints"])

    def format_position(row: Any) -> str:
        mark = " †" if (row.encoder, row.feature) in chance_level_peaks else ""
        return format_interval(row.position, row.position_low, row.position_high, ".2f") + mark

    section.add_heading("Peaks, strengths and shapes")
    formatters = {
        "positions": format_position,
        "strengths": _format_strength,
        "shapes": _format_shape,
    }
    for macro, format_cell in formatters.items():
        rows = build_encoder_rows(tables["fingerprints"], labels, format_cell)
        section.add_table(rows, _render_text(macro), "fingerprint/fingerprints")
    if "deltas" in tables and (rows := _build_delta_rows(tables["deltas"], labels)):
        section.add_table(rows, _render_text("deltas"), "fingerprint/deltas")
    if "acoustic_means" in tables:
        rows = list(_build_acoustic_rows(tables["acoustic_means"]))
        section.add_table(rows, _render_text("acoustics"), "fingerprint/acoustic_means")
    return section


def _format_strength(row: Any) -> str:
    return format_interval(row.strength, row.strength_low, row.strength_high, ".2f")


def _format_shape(row: Any) -> str:
    return " / ".join(format_number(value, ".2f") for value in (row.centre, row.width, row.entropy))


def _build_delta_rows(deltas: pd.DataFrame, labels: dict[str, str]) -> TableRows:
    rows = {encoder: {"Encoder": label} for encoder, label in labels.items()}
    reported = [row for row in deltas.itertuples() if (row.first, row.second) in REPORTED_DELTAS]
    for row in reported:
        cell = format_interval(row.delta, row.low, row.high, ".2f")
        rows[row.encoder][f"{row.first.title()} to {row.second}"] = cell
    return list(rows.values()) if reported else []


def _build_acoustic_rows(acoustic_means: pd.DataFrame) -> Iterator[dict[str, str]]:
    for architecture, means in acoustic_means.groupby("architecture"):
        cells = {
            target: " / ".join(format_number(value, ".2f") for value in values)
            for target, *values in means[["target", "position", "strength"]].to_numpy()
        }
        for track in ACOUSTIC_TRACKS:
            row = {"Architecture": architecture.title(), "Track": track.title().replace("_", "−")}
            for name in TRACK_STATISTICS:
                row[name.title()] = cells.get(f"{track}_{name}", markdown.MISSING)
            yield row
