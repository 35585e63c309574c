"""Page one of a profile's report: the main finding of each section, and one figure."""

from functools import partial
from pathlib import Path

from phonoprobe.report.claims.verdict_sections import describe_claims
from phonoprobe.report.fairness.diagnosis_answer import describe_diagnoses
from phonoprobe.report.fairness.report_data import FairnessReportData, select_encoders
from phonoprobe.report.finetuning.finetuning_sections import describe_finetuning
from phonoprobe.report.fingerprint.depth_answers import describe_depths
from phonoprobe.report.markdown import ReportSection
from phonoprobe.report.overview.gap_figure import plot_group_gaps
from phonoprobe.report.overview.input_sections import format_bandwidth_notes, render_overview_text
from phonoprobe.report.recognition.error_answers import describe_error_gaps
from phonoprobe.studies.claims.pooled_gaps import ALL_GROUPS
from phonoprobe.studies.claims.row_selection import select_trained_encoders

MAX_PLOTTED_GROUPS = 12
# Each takes the results directory, and returns None if its study was not run.
FINDING_WRITERS = (
    describe_error_gaps, describe_diagnoses, describe_depths, describe_finetuning, describe_claims,
)  # fmt: skip


def build_headline_section(results_directory: Path) -> ReportSection:
    """Build page one. It is empty in an audit, which opens with its scorecard."""
    section, data = ReportSection("headlines"), FairnessReportData(results_directory)
    if data.is_audit:
        return section
    encoder_count = select_trained_encoders(data.encoders).revision.nunique()
    lead = render_overview_text("lead", corpora=data.corpora, encoder_count=encoder_count)
    section.add_paragraph(" ".join([lead, *format_bandwidth_notes(data.corpora)]))
    if data.corpora.generated.any():
        section.add_paragraph(render_overview_text("control_corpus_notice"))
    findings = filter(None, (describe(results_directory) for describe in FINDING_WRITERS))
    section.add_paragraph("\n".join(f"{n}. {item}" for n, item in enumerate(findings, 1)))
    pooled = data.pooled_gaps[data.pooled_gaps.group != ALL_GROUPS]
    if pooled[["wer_difference", "f1_difference"]].notna().any(axis=None):
        sizes = pooled.f1_difference.abs().fillna(pooled.wer_difference.abs())
        shown = pooled.loc[sizes.nlargest(MAX_PLOTTED_GROUPS).index.sort_values()]
        summary = select_encoders(data.summary, data.released_encoders)
        caption = render_overview_text("gaps_caption", omitted_count=len(pooled) - len(shown))
        section.add_figure("gaps", partial(plot_group_gaps, shown, summary), caption)
    return section
