"""The answers on recognition: who gets more errors, and whether the probes predict them."""

from pathlib import Path

import pandas as pd

from phonoprobe.report.markdown import Finding, ReportSection
from phonoprobe.report.naming import name_speakers
from phonoprobe.report.recognition.error_data import RecognitionReportData, render_text
from phonoprobe.report.recognition.error_figures import MEASURE_TITLES
from phonoprobe.studies.claims.row_selection import select_last_layer

MAX_NAMED_COMPARISONS = 3


def describe_error_gaps(results_directory: Path) -> Finding | None:
    """State which groups get more errors from most systems, or None if none were compared."""
    rates = RecognitionReportData(results_directory).select_released_rates()
    if (gaps := rates[rates.verdict != "reference"]).empty:
        return None
    groups = gaps.assign(is_worse=gaps.verdict == "worse").groupby(
        ["corpus", "variable", "reference", "group"], sort=False, as_index=False
    )
    means = groups[["wer", "reference_wer", "is_worse"]].mean()
    worse = means[means.is_worse > 0.5].sort_values("wer", ascending=False, kind="stable")
    comparisons = [
        rows.sort_index() for _, rows in worse.groupby(["corpus", "variable"], sort=False)
    ]
    return Finding.parse(
        render_text(
            "error_finding",
            comparisons=comparisons[:MAX_NAMED_COMPARISONS],
            names=[name_speakers(rows.group, rows.variable.iloc[0]) for rows in comparisons],
            system_count=gaps.encoder.nunique(),
            worse_count=(gaps.verdict == "worse").sum(),
        )
    )


def build_recognition_answer_section(results_directory: Path) -> ReportSection:
    """Build the answer, and a bullet per variable that has a significant gap."""
    section, data = ReportSection("recognition-answer"), RecognitionReportData(results_directory)
    if not list(data.iter_corpora("systems")):
        return section
    if not (finding := describe_error_gaps(results_directory)):
        section.add_paragraph(render_text("no_groups"))
        return section
    rates = data.select_released_rates()
    gaps = rates[rates.verdict != "reference"]
    is_significant = gaps.verdict.isin(["worse", "better"])
    sentences = [f"**{finding.headline}**"]
    if len(others := gaps[~is_significant.groupby(gaps.variable).transform("any")]):
        variables, is_uncertain = (
            list(others.variable.unique()),
            "inconclusive" in {*others.verdict},
        )
        sentences.append(
            render_text("other_variables", variables=variables, is_uncertain=is_uncertain)
        )
    section.add_paragraph(" ".join(sentences))
    section.add_bullets(
        render_text(
            "variable_gaps",
            corpus=corpus if rates.corpus.nunique() > 1 else "",
            variable=variable,
            reference=reference,
            verdicts={
                verdict: {name: list(g.itertuples()) for name, g in t.groupby("group", sort=False)}
                for verdict, t in rows.groupby("verdict")
            },
            system_count=rows.encoder.nunique(),
        )
        for (corpus, variable, reference), rows in gaps.groupby(
            ["corpus", "variable", "reference"], sort=False
        )
        if is_significant[rows.index].any()
    )
    return section


def build_error_geometry_section(results_directory: Path) -> ReportSection:
    """State whether each speaker's F1 and KNN distance correlate with their error rate."""
    section, data = ReportSection("error-geometry"), RecognitionReportData(results_directory)
    if not (tables := [select_last_layer(geometry) for _, geometry in data.iter_geometry()]):
        return section
    rows = pd.concat(tables)
    measures = {
        MEASURE_TITLES[measure]: list(table.itertuples())
        for measure, table in rows.groupby("measure")
    }
    is_predictive = (rows.correlation_high[rows.measure == "f1"] < 0).mean() > 0.5
    text = render_text("geometry_summary", is_predictive=is_predictive, measures=measures)
    section.add_paragraph(text)
    return section
