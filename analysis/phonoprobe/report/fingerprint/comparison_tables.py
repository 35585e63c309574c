"""Format the architecture statistics of any peak table for the report, a terminal or JSON."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from phonoprobe.io.tables import Tables
from phonoprobe.report.fingerprint.feature_cells import (
    TableRows,
    build_feature_cells,
    format_p_value,
    format_range,
)
from phonoprobe.report.markdown import (
    MISSING,
    capitalize_first_letter,
    format_interval,
    format_number,
    join_with_and,
)
from phonoprobe.report.templating import render_macro
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

MAIN_COMPARISON = "all models"
PATTERN_DESCRIPTIONS = {
    "late": "Phoneme, accent and duration all peak after 35% of depth",
    "early": "Gender and phoneme peak before 50% of depth, and duration after it",
}
SOURCES = {"robustness": "tests"}  # formatted table -> result table, where their names differ
TEST_TITLES = {"tests": "t-tests", "regression": "regression on size", "classifier": "classifier"}


def build_comparison_tables(tables: Tables) -> dict[str, tuple[TableRows, str]]:
    """Return the formatted rows and the caption of each nonempty table, by name."""
    main_tests = tables["tests"].query("comparison == @MAIN_COMPARISON and delta.notna()")
    is_tested = main_tests.p.notna().any()
    rows = {
        "tests": [_format_test_row(row, is_tested) for row in main_tests.itertuples()],
        "robustness": _build_robustness_rows(tables["tests"], tables["left_out"]),
        "regression": _build_regression_rows(tables["regression"]),
        "classifier": _build_classifier_rows(tables["classifier"]),
        "hierarchy": _build_hierarchy_rows(tables["hierarchy"]),
    }
    render_caption = partial(render_macro, "fingerprint/architectures")
    options = {"tests": {"is_tested": is_tested}}
    return {
        name: (rows[name], render_caption(name, **options.get(name, {})))
        for name in rows
        if rows[name]
    }


def describe_skipped_tests(tables: Tables) -> list[str]:
    """Return a sentence per reason for skipping a test, naming the tests that it applies to."""
    subjects: dict[str, list[str]] = {}
    for name, title in TEST_TITLES.items():
        table = tables[name].assign(comparison=tables[name].get("comparison", MAIN_COMPARISON))
        main = table[table.comparison == MAIN_COMPARISON]
        table = main if (main.reason != "").all() else table  # a subset's reason is then redundant
        for comparison, rows in table.groupby("comparison", sort=False):
            subject = title if comparison == MAIN_COMPARISON else f"{title} ({comparison})"
            for reason, skipped in rows[rows.reason != ""].groupby("reason", sort=False):
                suffix = f" of {join_with_and(skipped.feature)}" if len(skipped) < len(rows) else ""
                subjects.setdefault(reason, []).append(subject + suffix)
    return [f"The {join_with_and(names)}: {reason}." for reason, names in subjects.items()]


def format_significant_features(tests: pd.DataFrame, comparison: str, column: str) -> str:
    """List the features of `comparison` whose p-value in `column` is below 0.05."""
    features = tests[(tests.comparison == comparison) & (tests[column] < 0.05)].feature
    return join_with_and(features) if len(features) else "no feature"


def build_comparison_record(tables: Tables) -> dict[str, Any]:
    """Return JSON data: `tests` by feature and `auc` for all models, then each table's rows."""
    record = {
        name: json.loads(table.to_json(orient="records", double_precision=15))
        for name, table in tables.items()
    }
    tests, classifiers = record.pop("tests"), record["classifier"]
    return {
        "tests": {row["feature"]: row for row in tests if row["comparison"] == MAIN_COMPARISON},
        "auc": next(row["auc"] for row in classifiers if row["comparison"] == MAIN_COMPARISON),
        "robustness": [row for row in tests if row["comparison"] != MAIN_COMPARISON],
        **record,
    }


def iter_comparison_renderables(tables: Tables) -> Iterator[Text | Table]:
    """Yield the report's captions and tables, then the skipped tests, for a Rich console."""
    for rows, caption in build_comparison_tables(tables).values():
        table = Table(*rows[0], box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for row in rows:
            table.add_row(*(Text(str(cell)) for cell in row.values()))
        yield from (Text(caption), table)
    yield from (Text(f"Not run. {line}") for line in describe_skipped_tests(tables))


def _format_test_row(row: Any, is_tested: bool) -> dict[str, str]:
    cells = {
        "Feature": row.feature.title(),
        "Conformer": f"{format_number(row.mean)} ({row.models})",
        "Transformer": f"{format_number(row.other_mean)} ({row.other_models})",
        "Δ": format_interval(row.delta, row.low, row.high, "+.3f"),
    }
    if is_tested:
        cells |= {"t": format_number(row.t, ".2f"), "df": format_number(row.df, ".0f")}
        cells |= {"p": format_p_value(row.p), "Adjusted p": format_p_value(row.p_bonferroni)}
        cells["d"] = format_number(row.cohens_d, ".2f")
    return cells


def _build_robustness_rows(tests: pd.DataFrame, left_out: pd.DataFrame) -> TableRows:
    def format_delta(row: Any) -> str:
        p_value = "" if pd.isna(row.p) else f" ({format_p_value(row.p)})"
        return format_number(row.delta, "+.2f") + p_value

    rows = [
        {"Set": capitalize_first_letter(name)}
        | {"Models": f"{results.models.max()}, {results.other_models.max()}"}
        | build_feature_cells(results, format_delta)
        for name, results in tests.groupby("comparison", sort=False)
        if results.delta.notna().any()
    ]
    if left_out.p.notna().any():
        p_values = left_out.set_index("feature").p
        ranges = {name.title(): format_range(p_values[[name]], ".3f") for name in FEATURES}
        rows.append({"Set": "Each model left out: range of p", "Models": MISSING} | ranges)
    return rows if len(rows) > 1 else []


def _build_regression_rows(regression: pd.DataFrame) -> TableRows:
    return [
        {
            "Feature": row.feature.title(),
            "β Conformer": format_number(row.beta_arch, "+.3f"),
            "Standardised": format_number(row.standard_arch, "+.2f"),
            "p": format_p_value(row.p_arch),
            "β log size": format_number(row.beta_size, "+.3f"),
            "Standardised (size)": format_number(row.standard_size, "+.2f"),
            "p (size)": format_p_value(row.p_size),
        }
        for row in regression[regression.reason == ""].itertuples()
    ]


def _build_classifier_rows(classifier: pd.DataFrame) -> TableRows:
    return [
        {
            "Set": capitalize_first_letter(row.comparison),
            "AUC": format_interval(row.auc, row.low, row.high, ".2f"),
            "Correct": f"{row.correct:.0f} of {row.models}",
        }
        | {feature.title(): format_number(getattr(row, feature), "+.2f") for feature in FEATURES}
        for row in classifier[classifier.reason == ""].itertuples()
    ]


def _build_hierarchy_rows(hierarchy: pd.DataFrame) -> TableRows:
    counts = hierarchy.matching.astype(str) + " of " + hierarchy.models.astype(str)
    return [
        {"Pattern": PATTERN_DESCRIPTIONS[pattern]}
        | {f"{name.title()}s": counts[index] for index, name in rows.architecture.items()}
        for pattern, rows in hierarchy.groupby("pattern", sort=False)
        if rows.models.any()
    ]
