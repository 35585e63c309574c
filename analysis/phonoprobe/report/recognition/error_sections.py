"""The sections on recognition errors. They are empty if no system was scored."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.report.markdown import (
    ReportSection,
    format_column_name,
    format_estimate,
    format_number,
    paginate_items,
)
from phonoprobe.report.recognition.error_data import GROUP_KEYS, RecognitionReportData, render_text
from phonoprobe.report.recognition.error_figures import plot_error_rates, plot_geometry_correlations
from phonoprobe.report.style import MAX_ENCODERS_WITH_BANDS

ERROR_TYPES = ("substitution", "deletion", "insertion")
VERDICT_MARKS = {"worse": "↑", "better": "↓"}
SHOWN_SOURCE_COUNT, MAX_SYSTEM_COLUMNS = 3, 7


def build_recognition_section(results_directory: Path) -> ReportSection:
    """Build each corpus's error rates, the sources of its gaps, and changes from a baseline."""
    section, data = ReportSection("recognition"), RecognitionReportData(results_directory)
    all_rates = data.select_released_rates()
    for corpus, systems in data.iter_corpora("systems"):
        _add_rate_tables(section, corpus, systems, all_rates[all_rates.corpus == corpus])
        _add_source_table(section, data, corpus, systems)
        _add_comparison(section, data, corpus)
    if len(data.select_rows("unscored")):
        section.add_paragraph(render_text("unscored_note"))
    return section


def build_recognition_details_section(results_directory: Path) -> ReportSection:
    """Build the figures, the tables of every system's rates, and the unscored recordings."""
    section, data = ReportSection("recognition-details"), RecognitionReportData(results_directory)
    for corpus, rates in data.iter_corpora("rates"):
        if ((rates := rates.dropna(subset="wer")).verdict != "reference").any():
            plot = partial(plot_error_rates, rates, data.styles)
            caption = render_text("figure_caption", corpus=corpus)
            section.add_figure(f"error rates {corpus}", plot, caption)
    for corpus, geometry in data.iter_geometry():
        has_bands, variable = (
            geometry.encoder.nunique() <= MAX_ENCODERS_WITH_BANDS,
            geometry.variable,
        )
        section.add_figure(
            f"error geometry {corpus}",
            partial(plot_geometry_correlations, geometry, data.styles, has_bands),
            render_text(
                "geometry_caption", corpus=corpus, variable=variable.iloc[0], has_bands=has_bands
            ),
        )
    for (corpus, system), rates in data.select_rows("rates").groupby(GROUP_KEYS[:2], sort=False):
        if system in data.variants:
            continue
        rows = [
            _get_labels(row) | {
                "Speakers": row.speakers,
                "WER": format_estimate(row, "wer", ".1f", 100),
                "CER": format_number(100 * row.cer, ".1f"),
                "Gap": format_estimate(row, "wer_difference", "+.1f", 100),
                "Ratio": format_number(row.wer_ratio, ".2f"),
                "Adjusted ratio": format_estimate(row, "adjusted_ratio", ".2f"),
                "Verdict": row.verdict,
            }
            for _, row in rates.dropna(subset="wer").iterrows()
        ]  # fmt: skip
        if rows:
            level = rates.confidence.max()
            caption = render_text("rates_caption", corpus=corpus, system=system, level=level)
            section.add_table(rows, caption, "recognition/rates")
    for corpus, unscored in data.select_rows("unscored").groupby("corpus", sort=False):
        counts = unscored.groupby(["variable", "group", "reason"], as_index=False).utterances.max()
        section.add_table(
            (
                _get_labels(row) | {"Reason": row.reason, "Recordings": row.utterances}
                for _, row in counts.iterrows()
            ),
            render_text("unscored_caption", corpus=corpus),
            "recognition/unscored",
        )
    return section


def _add_rate_tables(
    section: ReportSection, corpus: str, systems: pd.DataFrame, rates: pd.DataFrame
) -> None:
    """Add a row per group and a column per system, marking the significant gaps."""
    for page in paginate_items(list(systems.encoder), MAX_SYSTEM_COLUMNS):
        overall = systems[systems.encoder.isin(page)].assign(verdict="")
        groups = rates[rates.encoder.isin(page)].groupby(["variable", "group"], sort=False)
        tables = [({"Variable": "", "Group": "all speakers"}, overall)]
        tables += [(_get_labels(rows.iloc[0]), rows) for _, rows in groups]
        cells = [
            labels
            | {
                row.encoder: VERDICT_MARKS.get(row.verdict, "")
                + format_number(100 * row.wer, ".1f")
                for row in rows.itertuples()
            }
            for labels, rows in tables
        ]
        section.add_table(cells, render_text("matrix_caption", corpus=corpus), "recognition/rates")


def _add_source_table(
    section: ReportSection, data: RecognitionReportData, corpus: str, systems: pd.DataFrame
) -> None:
    """Add the sources of the gaps: of all `systems` in an audit, else of the best that has one."""
    rates = data.select_rows("rates", corpus=corpus)
    worse = rates[rates.verdict == "worse"] if len(rates) else rates
    names = list(systems[systems.encoder.isin(worse.encoder)].sort_values("wer").encoder)
    if names := names if data.is_audit else names[:1]:
        rows = worse[worse.encoder.isin(names)]
        section.add_table(
            (_format_sources(data, row, len(names) > 1) for _, row in rows.iterrows()),
            render_text("sources_caption", corpus=corpus, systems=names),
            "recognition/words",
            "recognition/confusions",
        )


def _format_sources(
    data: RecognitionReportData, row: pd.Series, names_system: bool
) -> dict[str, object]:
    words, confusions = (
        data.select_rows(name, **row[GROUP_KEYS]).head(SHOWN_SOURCE_COUNT).itertuples()
        for name in ("words", "confusions")
    )
    parts = (format_number(100 * row[f"{name}_rate_difference"], ".1f") for name in ERROR_TYPES)
    return {
        **({"System": row.encoder} if names_system else {}),
        "Group": row.group,
        "Gap": format_number(100 * row.wer_difference, "+.1f"),
        "Sub. / del. / ins.": " / ".join(parts),
        "Words": "; ".join(_format_edit(r.error_type, r.word, r.recognized_word) for r in words),
        "Sounds": "; ".join(
            _format_edit(r.error_type, r.phone or r.recognized_phone, r.recognized_phone)
            + (f" ({r.word} → {r.recognized_word})" if r.word else "")
            for r in confusions
        ),
    }


def _format_edit(error_type: str, unit: str, recognized_unit: str) -> str:
    """Describe an edit of a word or phone, as in "thick → sick", "the dropped" and "a added"."""
    if error_type == "substitution":
        return f"{unit} → {recognized_unit or 'various'}"
    return f"{unit} {'dropped' if error_type == 'deletion' else 'added'}"


def _add_comparison(section: ReportSection, data: RecognitionReportData, corpus: str) -> None:
    for _, change in data.select_rows("changes", corpus=corpus).iterrows():
        estimate = format_estimate(change, "wer_change", "+.1f", 100)
        section.add_paragraph(render_text("overall_change", change=change, estimate=estimate))
        comparison = data.select_rows("comparison", corpus=corpus, encoder=change.encoder)
        rows = [
            _get_labels(row) | {
                "Speakers": row.speakers,
                "Change in WER": format_estimate(row, "wer_change", "+.1f", 100),
                "Change in gap": format_estimate(row, "gap_change", "+.1f", 100),
                "Verdict": row.verdict,
            }
            for _, row in comparison.dropna(subset="wer_change").iterrows()
        ]  # fmt: skip
        if rows:
            section.add_table(rows, render_text("comparison_caption", change=change), "comparison")


def _get_labels(row: pd.Series) -> dict[str, Any]:
    return {"Variable": format_column_name(row.variable), "Group": row.group}
