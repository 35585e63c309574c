"""The report section that checks the printed statistics of Roll et al."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.io.tables import Tables, read_csvs
from phonoprobe.report.fairness.report_data import is_audit
from phonoprobe.report.fingerprint import feature_cells
from phonoprobe.report.fingerprint.architecture_figures import plot_mean_peaks
from phonoprobe.report.fingerprint.comparison_tables import (
    MAIN_COMPARISON,
    SOURCES,
    build_comparison_tables,
    format_significant_features,
)
from phonoprobe.report.markdown import (
    ReportSection,
    capitalize_first_letter,
    format_interval,
    format_number,
)
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

COLUMN_HEADERS = {
    "delta": "Δ", "cohens_d": "d", "low": "Low", "high": "High", "beta_arch": "β Conformer",
    "p_arch": "p", "beta_size": "β log size", "p_size": "p (size)", "mean": "Whisper",
    "other_mean": "Other Transformers", "auc": "AUC", "correct": "Correct",
    **{feature: f"β {feature}" for feature in FEATURES},
}  # fmt: skip
TABULATED_SOURCES = ("Table 2", "Table 6", "Table 7", "Table 9", "B.3", "D.1", "D.2")
MODEL_SETS = (MAIN_COMPARISON, "without Whisper", "one row per family", "Phi-4 as a Conformer")

_render_text = partial(render_macro, "fingerprint/published")


def build_published_section(results_directory: Path) -> ReportSection:
    """Compare recomputed with printed values, and add the tests for related models."""
    section, tables = ReportSection("published"), read_csvs(results_directory / "published")
    if is_audit(results_directory):
        return section
    checks = tables["checks"]
    section.add_heading("Recomputed and printed values")
    mismatches = [
        f"{source if source.startswith('Table') else 'section ' + source} ({count})"
        for source, count in checks[~checks.agrees].groupby("source", sort=False).size().items()
    ]
    section.add_paragraph(_render_text("agreement", checks=checks, mismatches=mismatches))
    for source in TABULATED_SOURCES:
        rows = _build_check_rows(checks[checks.source == source])
        section.add_table(rows, _render_text("caption", source=source), "published/checks")
    _add_claims(section, tables)
    _add_family_tests(section, tables)
    return section


def _format_check(check: Any) -> str:
    spec, is_p_value = f".{check.decimals}f", check.quantity.split("_")[0] == "p"
    format_value = feature_cells.format_p_value if is_p_value else format_number
    printed = "<" * check.bound + format_number(check.printed, spec)
    return f"{format_value(check.recomputed, spec)} [{printed}]{'' if check.agrees else ' ≠'}"


def _build_check_rows(checks: pd.DataFrame) -> feature_cells.TableRows:
    return [
        ({"Feature": feature.title()} if feature else {})
        | {
            COLUMN_HEADERS.get(row.quantity, row.quantity): _format_check(row)
            for row in rows.itertuples()
        }
        for feature, rows in checks.groupby("feature", sort=False)
    ]


def _add_claims(section: ReportSection, tables: Tables) -> None:
    tests, checks = tables["tests"], tables["checks"]
    claims = _render_text(
        "claims",
        significant=format_significant_features(tests, MAIN_COMPARISON, "p_bonferroni"),
        phoneme_p=tests.set_index(["comparison", "feature"]).p[MAIN_COMPARISON, "phoneme"],
        hierarchies=[
            "{:.0f} of {:.0f} [{:.0f} of {:.0f}] ".format(*rows.recomputed, *rows.printed)
            + f"{architecture.title()}s"
            for architecture, rows in checks[checks.source == "3.1"].groupby("case", sort=False)
        ],
        rankings=feature_cells.format_feature_rankings(tables["mean_strengths"], descending=True),
    )
    section.add_bullets(claims.split("\n\n"))
    plot = partial(plot_mean_peaks, tables["means"], tables["peaks"])
    section.add_figure("published-means", plot, _render_text("means"))


def _add_family_tests(section: ReportSection, tables: Tables) -> None:
    section.add_heading("Models of one family are not independent")
    section.add_paragraph(_render_text("families", peaks=tables["peaks"]))
    section.add_bullets(
        f"{capitalize_first_letter(name)}:"
        f" **{format_significant_features(tables['tests'], name, 'p')}**."
        for name in MODEL_SETS
    )
    auc = {
        row.comparison: format_interval(row.auc, row.low, row.high, ".2f")
        for row in tables["classifier"].itertuples()
    }
    section.add_paragraph(_render_text("classifier", auc=auc))
    formatted_tables = build_comparison_tables(tables)
    for name in ("robustness", "classifier"):
        section.add_table(*formatted_tables[name], f"published/{SOURCES.get(name, name)}")
