"""Sections on the diagnosis rule, each group's diagnosis, and its confounds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.report.fairness.diagnosis_answer import PERTURBATIONS, select_planted_rows
from phonoprobe.report.fairness.diagnosis_figures import (
    PART_TITLES,
    plot_diagnosis_evidence,
    plot_parts_by_layer,
    plot_simulated_examples,
)
from phonoprobe.report.fairness.report_data import (
    FairnessReportData,
    get_row_labels,
    render_fairness_text,
    select_encoders,
)
from phonoprobe.report.markdown import ReportSection, format_estimate, format_number, paginate_items
from phonoprobe.report.style import MAX_ENCODERS_WITH_BANDS
from phonoprobe.studies.fairness.diagnosis_rule import PART_COLUMNS

MAX_PANEL_ROWS = 6
MAX_ENCODERS, MAX_GROUPS, MAX_GROUP_COLUMNS = 7, 10, 6  # per table or figure
POOLED_HEADERS = {
    "f1_difference": "Gap",
    "f1_difference_bias": "Bias",
    "f1_difference_variance": "Variance",
    "reference_probe_f1_difference_bias": "Bias, reference probe",
}


def build_diagnosis_section(results_directory: Path) -> ReportSection:
    """Build the decision rule and the diagnoses. An audit also shows each encoder's evidence."""
    section, data = ReportSection("diagnosis"), FairnessReportData(results_directory)
    section.add_paragraph(render_fairness_text("diagnosis_rule", settings=data.settings))
    if not data.is_audit:
        _add_pooled_tables(section, data.pooled_gaps)
    planted = select_planted_rows(data)
    for corpus, rows in _iter_corpus_rows(data):
        diagnosed = rows[rows.diagnosis != "reference"]
        if data.is_audit:
            _add_evidence_figures(section, data, corpus, diagnosed)
        if corpus in set(planted.corpus):
            _add_control_table(section, planted[planted.corpus == corpus])
        else:
            _add_diagnosis_tables(section, corpus, diagnosed)
    return section


def build_diagnosis_details_section(results_directory: Path) -> ReportSection:
    """Build the appendix of each diagnosis's estimates and confounds."""
    section, data = ReportSection("diagnosis-details"), FairnessReportData(results_directory)
    plot = partial(plot_simulated_examples, data.tables["toy_points"], data.tables["toy_lines"])
    section.add_figure("toy-worlds", plot, render_fairness_text("simulation_caption"))
    for corpus, rows in _iter_corpus_rows(data):
        section.add_heading(f"Diagnoses: {corpus}")
        diagnosed = rows[rows.diagnosis != "reference"]
        if not data.is_audit:
            _add_evidence_figures(section, data, corpus, diagnosed)
        _add_layer_figures(section, data, corpus)
        groups = diagnosed.drop_duplicates(["variable", "group"])
        matched = [row for _, row in diagnosed.dropna(subset="f1_difference").iterrows()]
        tables = {
            "confounds": [_format_confound_cells(row) for _, row in groups.iterrows()],
            "estimates": [_format_estimate_cells(row) for _, row in rows.iterrows()],
            "parts": [_format_part_cells(row) for row in matched],
            "reference_probe_parts": [_format_part_cells(r, "reference_probe_") for r in matched],
        }
        for name, cells in tables.items():
            if cells:
                caption = render_fairness_text(f"{name}_caption", corpus=corpus)
                section.add_table(cells, caption, "summary")
    return section


def _add_pooled_tables(section: ReportSection, pooled: pd.DataFrame) -> None:
    cells = [
        {"Corpus": row.corpus, "Group": f"{row.group or 'all'} against {row.reference}"}
        | {
            header: format_estimate(row, name, "+.1f", 100)
            for name, header in POOLED_HEADERS.items()
        }
        | {"Log-mel": format_number(100 * row.log_mel_f1_difference, "+.1f")}
        for _, row in pooled.dropna(subset="f1_difference").iterrows()
    ]
    if cells:
        section.add_table(cells, render_fairness_text("pooled_caption"), "claims/pooled_gaps")


def _iter_corpus_rows(data: FairnessReportData) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each corpus with its released encoders' summary rows, ordered by group."""
    released_rows = select_encoders(data.compared_rows, data.released_encoders)
    for corpus, rows in released_rows.groupby("corpus", sort=False):
        groups = rows.groupby(["variable", "group"], sort=False)
        yield corpus, pd.concat(group_rows for _, group_rows in groups)


def _add_diagnosis_tables(section: ReportSection, corpus: str, diagnosed: pd.DataFrame) -> None:
    labels = diagnosed.group + " against " + diagnosed.reference
    is_ambiguous = diagnosed.variable.groupby(labels).transform("nunique") > 1
    labels = labels.mask(is_ambiguous, labels + " (" + diagnosed.variable + ")")
    for page in paginate_items(labels.unique(), MAX_GROUP_COLUMNS):
        cells = [
            {"Encoder": encoder}
            | {labels[row.Index]: _format_diagnosis(row) for row in rows.itertuples()}
            for encoder, rows in diagnosed[labels.isin(page)].groupby("encoder", sort=False)
        ]
        caption = render_fairness_text("diagnoses_caption", corpus=corpus)
        section.add_table(cells, caption, "summary")


def _add_control_table(section: ReportSection, rows: pd.DataFrame) -> None:
    cells = [
        {
            "Encoder": row.encoder,
            "Group": row.group,
            "Perturbation": PERTURBATIONS[row.group][0],
            "Expected": " or ".join(PERTURBATIONS[row.group][1]),
            "Diagnosis": row.diagnosis,
            "Outcome": "correct" if row.is_correct else "incorrect",
        }
        for row in rows.itertuples()
    ]
    section.add_table(cells, render_fairness_text("control_caption", rows=cells), "summary")


def _add_evidence_figures(
    section: ReportSection, data: FairnessReportData, corpus: str, diagnosed: pd.DataFrame
) -> None:
    caption = render_fairness_text("evidence_caption", corpus=corpus)
    group_keys = diagnosed.variable + diagnosed.group
    for encoders in paginate_items(diagnosed.encoder.unique(), MAX_ENCODERS):
        for page_keys in paginate_items(group_keys.unique(), MAX_GROUPS):
            rows = select_encoders(diagnosed[group_keys.isin(page_keys)], encoders)
            plot = partial(
                plot_diagnosis_evidence, rows, data.encoder_styles, data.settings.f1_margin
            )
            section.add_figure(f"evidence-{corpus}", plot, caption)


def _add_layer_figures(section: ReportSection, data: FairnessReportData, corpus: str) -> None:
    parts = data.select_rows("parts", corpus=corpus, trained_on="", phone="")
    if parts.empty:
        return
    parts = parts.dropna(subset="value")
    for variable, rows in select_encoders(parts, data.released_encoders).groupby("variable"):
        has_bands = rows.encoder.nunique() <= MAX_ENCODERS_WITH_BANDS
        key = {"corpus": corpus, "variable": variable}
        caption = render_fairness_text("parts_by_layer_caption", **key, has_bands=has_bands)
        for encoders in paginate_items(rows.encoder.unique(), MAX_ENCODERS):
            for groups in paginate_items(rows.group.unique(), MAX_PANEL_ROWS):
                page = select_encoders(rows[rows.group.isin(groups)], encoders)
                plot = partial(plot_parts_by_layer, page, data.encoder_styles, has_bands)
                section.add_figure(f"parts-{corpus}-{variable}", plot, caption)


def _format_diagnosis(row: Any) -> str:
    return row.diagnosis if pd.isna(row.speakers_needed) else f"needs {row.speakers_needed:,.0f}"


def _format_part_cells(row: pd.Series, prefix: str = "") -> dict[str, object]:
    cells = get_row_labels(row) | {"Encoder": row.encoder}
    for part, title in PART_TITLES.items():
        cells[title] = format_estimate(row, prefix + PART_COLUMNS[part], "+.1f", 100)
    return cells


def _format_estimate_cells(row: pd.Series) -> dict[str, object]:
    return get_row_labels(row) | {
        "Encoder": row.encoder,
        "Layer": int(row.best_layer),
        "Macro F1": f"{row.macro_f1:.3f}",
        "Unmatched gap": format_estimate(row, "unmatched_f1_difference", "+.1f", 100),
        "KNN ratio": format_estimate(row, "knn_ratio", ".2f"),
        "Diagnosis": row.diagnosis,
    }


def _format_confound_cells(row: pd.Series) -> dict[str, object]:
    return get_row_labels(row) | {
        "Dropped words, difference (%)": format_estimate(row, "words_lost_difference", "+.1f", 100),
        "Phone duration ratio": format_estimate(row, "duration_ratio", ".2f"),
        "Shared text (%)": format_estimate(row, "shared_text", ".0f", 100),
        "SNR difference (dB)": format_estimate(row, "snr_difference", "+.1f"),
        "Bandwidth ratio": format_estimate(row, "bandwidth_ratio", ".2f"),
    }
