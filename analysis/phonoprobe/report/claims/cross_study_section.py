"""The section that relates gaps between speaker groups to architecture and peak depth."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from phonoprobe.io.tables import Tables, read_csvs
from phonoprobe.report.claims.verdict_sections import render_claims_text
from phonoprobe.report.fairness.report_data import FairnessReportData
from phonoprobe.report.fingerprint.peak_figures import PeakKeys, find_chance_level_peaks
from phonoprobe.report.markdown import ReportSection, format_interval, format_number
from phonoprobe.report.style import Styles, add_legend, create_panels

MARKERS = {"transformer": "o", "conformer": "^"}
PLOTTED_FEATURES = ("gender", "accent", "phoneme")
AXIS_LABELS = {"last_gap": "Gap in F1 (%)", "last_spread": "Range of KNN\ndistance (%)"}
OUTCOME_LABELS = {
    "last_gap": "Gap in F1, last layer (%)",
    "best_gap": "Gap in F1, best layer (%)",
    "last_spread": "Range of KNN distance, last layer (%)",
}


def _read_tables(results_directory: Path) -> Tables:
    """Read `claims/`, or return nothing unless groups were compared in both architectures."""
    tables = read_csvs(results_directory / "claims")
    has_both = "joined_models" in tables and tables["joined_models"].architecture.nunique() > 1
    return tables if has_both else {}


def build_cross_study_section(results_directory: Path) -> ReportSection:
    """State whether the architectures differ in their gaps between groups."""
    section = ReportSection("joined")
    if tables := _read_tables(results_directory):
        gap = tables["joined_tests"].set_index("outcome").loc["last_gap"]
        models, corpora = tables["joined_models"], FairnessReportData(results_directory).corpora
        section.add_paragraph(render_claims_text("gaps", gap=gap, models=models, corpora=corpora))
    return section


def build_cross_study_details_section(results_directory: Path) -> ReportSection:
    """Build the figure and the table of each encoder's gaps."""
    section = ReportSection("joined-details")
    if not (tables := _read_tables(results_directory)):
        return section
    data, tests = FairnessReportData(results_directory), tables["joined_tests"]
    short_names = {"encoder": data.short_names}
    models = tables["joined_models"].replace(short_names)
    peaks = read_csvs(results_directory / "fingerprint").get("fingerprints")
    chance_peaks = () if peaks is None else find_chance_level_peaks(peaks.replace(short_names))
    section.add_heading("Fairness and architecture")
    plot = partial(plot_gaps_against_peaks, models, data.encoder_styles, chance_peaks)
    section.add_figure("joined", plot, render_claims_text("gaps_caption", hollow=chance_peaks))
    cells = [
        {
            "Measure": OUTCOME_LABELS[row.outcome],
            "Transformers": f"{format_number(row.transformer, '.1f')} ({row.transformers})",
            "Conformers": f"{format_number(row.conformer, '.1f')} ({row.conformers})",
            "Conformers minus Transformers": format_interval(row.value, row.low, row.high, "+.1f"),
        }
        for row in tests.itertuples()
    ]
    section.add_table(
        cells, render_claims_text("contrasts_caption", tests=tests), "claims/joined_tests"
    )
    return section


def plot_gaps_against_peaks(
    models: pd.DataFrame, encoder_styles: Styles, chance_peaks: PeakKeys
) -> Figure:
    """Plot one row per outcome, with a column for architecture and one per feature's peak."""
    outcomes = [name for name in AXIS_LABELS if models[name].notna().any()]
    features = [name for name in PLOTTED_FEATURES if models[name].notna().any()]
    figure, grid = create_panels(len(outcomes), 1 + len(features), 1.25, sharex="col", sharey="row")
    jitter = np.linspace(-0.2, 0.2, len(models))
    models = models.assign(position=models.architecture.map(list(MARKERS).index) + jitter)
    styles = {
        encoder: encoder_styles[encoder] | {"marker": MARKERS[architecture], "linestyle": ""}
        for encoder, architecture in zip(models.encoder, models.architecture, strict=True)
    }
    for outcome, row in zip(outcomes, grid, strict=True):
        for column, axes in zip(["position", *features], row, strict=True):
            for _, model in models.iterrows():
                fill = "none" if (model.encoder, column) in chance_peaks else "full"
                style = styles[model.encoder] | {"markersize": 5, "fillstyle": fill}
                axes.plot(model[column], model[outcome], **style)
        row[0].set(ylabel=AXIS_LABELS[outcome], ylim=(0, 1.12 * models[outcome].max() or 1))
    grid[-1, 0].set_xticks([0, 1], [name.title() for name in MARKERS])
    grid[-1, 0].set(xlabel="Architecture", xlim=(-0.5, 1.5))
    for feature, axes in zip(features, grid[-1, 1:], strict=True):
        axes.set(xlabel=f"{feature.title()} peak", xlim=(-0.08, 1.08), xticks=[0, 0.5, 1])
    add_legend(figure, styles)
    return figure
