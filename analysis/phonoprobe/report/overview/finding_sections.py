"""An audit's findings for each group and encoder."""

from pathlib import Path

import pandas as pd

from phonoprobe.report.fairness.report_data import FairnessReportData
from phonoprobe.report.markdown import (
    ReportSection,
    escape_markdown,
    format_truncated_list,
    join_with_and,
)
from phonoprobe.report.overview.input_sections import format_bandwidth_notes, render_overview_text
from phonoprobe.studies.fairness.diagnosis_rule import FINDING_VERDICTS

MAX_LISTED_GROUPS = 8


def build_findings_section(results_directory: Path) -> ReportSection:
    """Build a bullet per group and encoder. The section is empty outside an audit."""
    section, data = ReportSection("findings"), FairnessReportData(results_directory)
    if not data.is_audit:
        return section
    sizes = [render_overview_text("corpus_size", row=row) for row in data.corpora.itertuples()]
    sentences = [f"These results are based on {join_with_and(sizes)}."]
    section.add_paragraph(" ".join(sentences + format_bandwidth_notes(data.corpora)))
    if data.summary.empty:
        section.add_paragraph("No speaker groups were compared: no labeled variable was specified.")
        return section
    section.add_paragraph(render_overview_text("group_definitions"))
    for _, rows in data.summary.groupby(["corpus", "variable"], sort=False):
        diagnosed = rows[(rows.diagnosis != "reference") & rows.best_layer.notna()]
        bullets = [
            f"**{escape_markdown(group)}** ({table.speakers.iloc[0]} speakers)"
            + "".join(_describe_encoder(row) for _, row in table.iterrows())
            for group, table in diagnosed.groupby("group", sort=False)
        ]
        skipped = rows[rows.best_layer.isna()].drop_duplicates("group")
        for reason, groups in skipped.groupby("reason").group:
            labels = [escape_markdown(group or "all speakers") for group in groups]
            listed = format_truncated_list(labels, MAX_LISTED_GROUPS)
            bullets.append(f"Not compared, because {escape_markdown(reason)}: {listed}.")
        section.add_paragraph(render_overview_text("comparison_heading", rows=rows))
        section.add_bullets(bullets)
    return section


def _describe_encoder(row: pd.Series) -> str:
    """Return a nested list item with the estimates, the speakers needed and the confounds."""
    sentences = [render_overview_text("encoder_finding", row=row)]
    if pd.notna(row.speakers_needed):
        sentences.append(f"A diagnosis needs about {row.speakers_needed:,.0f} speakers per group.")
    confounds = [
        f"its recordings differ in {n}" for n in ("noise", "bandwidth") if n in row.confound
    ]
    if row.diagnosis in FINDING_VERDICTS:
        if pd.notna(row.log_mel_f1_difference):
            sentences.append(render_overview_text("log_mel_baseline", row=row))
        if row.words_lost_difference_low > 0 or row.words_lost_difference_high < 0:
            amount = "more" if row.words_lost_difference > 0 else "fewer"
            confounds.append(f"alignment dropped {amount} of its words")
    if confounds:
        sentences.append(f"Caution: {join_with_and(confounds)}.")
    return f"\n  - {' '.join(sentences)}"
