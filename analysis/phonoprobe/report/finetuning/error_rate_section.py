"""Recognition error rates of the fine-tuned encoders, compared with the probe's F1 gaps."""

import pandas as pd

from phonoprobe.report.finetuning.run_results import (
    RUN_LABELS,
    FinetuningResults,
    list_runs,
    render_text,
)
from phonoprobe.report.markdown import ReportSection, format_column_name, format_estimate

MAX_INFORMATIVE_CER = 0.5
ERROR_HEADERS = {"wer": "WER", "cer": "CER", "cer_change": "Change in CER"}
GAP_HEADERS = {"f1_gap": "F1 gap", "wer_gap": "WER gap", "cer_gap": "CER gap"}


def add_error_rates(section: ReportSection, results: FinetuningResults) -> None:
    """Add each group's error rates, and its gaps to the reference in error and in F1."""
    section.add_heading("Are probe gaps recognition gaps?")
    section.add_paragraph(render_text("error_rate_method"))
    for pair, rows in results.iter_pairs("recognition"):
        rows = pd.concat(table for _, table in rows.groupby(["variable", "group"], sort=False))
        gaps, run = rows[rows.group != rows.reference], list_runs(rows)[0]
        outcomes = _classify_gaps(gaps[gaps.run == run])
        section.add_paragraph(
            render_text("gap_agreement", pair=pair, run=RUN_LABELS[run], outcomes=outcomes)
        )
        if rows.cer[rows.run == run].mean() > MAX_INFORMATIVE_CER:
            section.add_paragraph(render_text("high_error_warning"))
        tables = ((rows, ERROR_HEADERS, "error_rates_caption"), (gaps, GAP_HEADERS, "gaps_caption"))
        for table, headers, caption in tables:
            cells = (_format_row(row, headers) for _, row in table.iterrows())
            section.add_table(cells, render_text(caption, pair=pair), "finetuning/recognition")


def _format_row(row: pd.Series, headers: dict[str, str]) -> dict[str, object]:
    variable, run = format_column_name(row.variable), RUN_LABELS[row.run]
    return {"Variable": variable, "Group": row.group, "Run": run} | {
        header: format_estimate(row, column, ".1f" if column in ("wer", "cer") else "+.1f", 100)
        for column, header in headers.items()
    }


def _classify_gaps(gaps: pd.DataFrame) -> dict[str, list[str]]:
    """List the groups by whether their significant gaps in F1 and in CER agree in direction."""
    gaps = gaps.dropna(subset=["f1_gap_low", "cer_gap_low"])
    f1_sign = (gaps.f1_gap_high < 0).astype(int) - (gaps.f1_gap_low > 0)  # +1: worse than reference
    cer_sign = (gaps.cer_gap_low > 0).astype(int) - (gaps.cer_gap_high < 0)
    masks = {
        "gaps in F1 and CER that agree": f1_sign * cer_sign > 0,
        "gaps in F1 and CER that disagree": f1_sign * cer_sign < 0,
        "a gap in F1 alone": (f1_sign != 0) & (cer_sign == 0),
        "a gap in CER alone": (f1_sign == 0) & (cer_sign != 0),
        "no clear gap in F1 or CER": (f1_sign == 0) & (cer_sign == 0),
    }
    return {outcome: list(gaps.group[mask]) for outcome, mask in masks.items() if mask.any()}
