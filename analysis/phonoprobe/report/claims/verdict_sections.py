"""Sections that present the verdicts written by the stage `judge_claims`."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.io.tables import read_csv, read_csvs
from phonoprobe.report.claims.claim_figure import plot_claims
from phonoprobe.report.fairness.report_data import is_audit
from phonoprobe.report.markdown import (
    MISSING,
    Finding,
    ReportSection,
    format_interval,
    join_with_and,
)
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.claims.claim_rule import NOT_TESTABLE, VERDICTS
from phonoprobe.studies.claims.roll_measures import estimate_difference

render_claims_text = partial(render_macro, "claims/claims")


def format_verdict_counts(claims: pd.DataFrame) -> str:
    """Count the claims per verdict, as in "3 are reproduced and 1 is inconclusive"."""
    counts = claims.verdict.value_counts()
    return join_with_and(
        f"{counts[verdict]} {'is' if counts[verdict] == 1 else 'are'} {verdict}"
        for verdict in VERDICTS
        if verdict in counts
    )


def _get_format_spec(row: Any) -> str:
    sign = "+" if row.bound == 0 else ""
    return sign + (".1f" if "F1" in row.unit or "%" in row.unit else ".2f")


def _format_measurement(row: Any) -> str:
    if pd.isna(row.value):
        return MISSING
    interval = format_interval(row.value, row.low, row.high, _get_format_spec(row))
    return f"{interval} {row.unit}" if " " in row.unit else f"{row.unit} = {interval}"


def _format_verdict(row: Any) -> str:
    return row.verdict.capitalize() + (f": {row.reason}" if row.reason else "")


def _format_result(row: Any) -> str:
    if row.verdict == NOT_TESTABLE:
        return f"Needs {row.needs}"
    return f"{row.verdict.capitalize()}: {_format_measurement(row)}"


def _read_tested_claims(results_directory: Path) -> pd.DataFrame:
    return read_csv(results_directory / "claims" / "tested.csv")


def describe_claims(results_directory: Path) -> Finding:
    """Count the verdicts, and the published statistics that could be recomputed."""
    claims = _read_tested_claims(results_directory)
    tested = claims[claims.verdict != NOT_TESTABLE]
    verdicts = format_verdict_counts(tested) if len(tested) else ""
    checks = read_csv(results_directory / "published" / "checks.csv")
    text = render_claims_text("claims_finding", claims=claims, verdicts=verdicts, checks=checks)
    return Finding.parse(text)


def build_claims_section(results_directory: Path) -> ReportSection:
    """Build the verdicts on this run's data. Empty in an audit, which tests no published claim."""
    section = ReportSection("claims")
    if is_audit(results_directory):
        return section
    claims = _read_tested_claims(results_directory)
    headline = describe_claims(results_directory).headline
    section.add_paragraph(f"**{headline}** {render_claims_text('claims_details', claims=claims)}")
    if claims.value.notna().any():
        plot = partial(plot_claims, claims.dropna(subset="value"))
        section.add_figure("claims", plot, render_claims_text("chart_caption"))
    cells = [
        {"No.": row.claim, "Claim": row.statement, "Result": _format_result(row)}
        for row in claims.itertuples()
    ]
    caption = render_claims_text("claims_caption", has_intervals=claims.low.notna().any())
    section.add_table(cells, caption, "claims/tested")
    is_tested = claims.statement.str.contains("DET/DAT") & (claims.verdict != NOT_TESTABLE)
    if numbers := list(claims.claim[is_tested]):
        encoders = read_csv(results_directory / "inputs" / "encoders.csv")
        count = encoders.base[encoders.run == "det-dat"].nunique()
        section.add_paragraph(render_claims_text("finetuning_note", claims=numbers, count=count))
    return section


def build_recomputed_claims_section(results_directory: Path) -> ReportSection:
    """Build the verdicts on the table of peaks that Roll et al. published."""
    section = ReportSection("recomputed-claims")
    claims = read_csv(results_directory / "claims" / "recomputed.csv")
    tests = read_csv(results_directory / "published" / "tests.csv")
    tests = tests[tests.comparison == "without Whisper"]
    summary = render_claims_text(
        "recomputed_summary",
        claim_count=len(claims),
        verdicts=format_verdict_counts(claims),
        test=tests.iloc[0],
        differences=[
            f"{row.feature} {format_interval(*estimate_difference(row), spec='+.2f')}"
            for row in tests.itertuples()
        ],
    )
    section.add_paragraph(summary)
    return section


def build_claim_details_section(results_directory: Path) -> ReportSection:
    """Build the appendix of sources, verdicts per corpus and recomputed claims."""
    section, tables = ReportSection("claim-details"), read_csvs(results_directory / "claims")
    if is_audit(results_directory):
        return section
    sources = [
        {"No.": row.claim, "Source": row.place, "Printed": row.printed}
        for row in tables["tested"].itertuples()
    ]
    section.add_table(sources, render_claims_text("sources_caption"), "claims/tested")
    by_corpus = [
        {"No.": row.claim, "Corpus": row.corpus, "Cases": row.cases}
        | {"Estimate": _format_measurement(row), "Verdict": _format_verdict(row)}
        for row in tables["by_corpus"].itertuples()
    ]
    if by_corpus:
        section.add_table(by_corpus, render_claims_text("by_corpus_caption"), "claims/by_corpus")
    recomputed = [
        {"No.": row.claim, "Printed": row.printed, "Recomputed": _format_measurement(row)}
        | {"Matching statistics": f"{row.agreeing} of {row.figures}" if row.figures else MISSING}
        | {"Verdict": row.verdict.capitalize()}
        for row in tables["recomputed"].itertuples()
    ]
    section.add_table(recomputed, render_claims_text("recomputed_caption"), "claims/recomputed")
    return section
