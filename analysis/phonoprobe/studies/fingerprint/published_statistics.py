"""Recompute the statistics of Roll et al. from their Table 1, and check the printed values."""

from pathlib import Path

import pandas as pd

from phonoprobe.io.tables import Tables
from phonoprobe.studies.fingerprint.architecture_comparison import (
    compute_architecture_means,
    compute_architecture_statistics,
)
from phonoprobe.studies.fingerprint.architecture_tests import StatisticsSettings
from phonoprobe.studies.fingerprint.peak_table import read_peak_table

# The column of each result table that a check's `case` is matched against. `regression` has none.
CASE_COLUMNS = {
    "tests": "comparison", "classifier": "comparison", "left_out": "model",
    "hierarchy": "architecture", "means": "architecture",
}  # fmt: skip
BOOTSTRAP_TOLERANCE = 0.01  # a different seed changes an interval bound by less than this


def recompute_published_statistics(directory: Path, settings: StatisticsSettings) -> Tables:
    """Return the statistics of the peaks in `directory`, and `checks` of each printed value."""
    peaks = read_peak_table(directory / "roll-peak-positions.csv")
    strengths = pd.read_csv(directory / "roll-peak-scores.csv")
    tables = compute_architecture_statistics(peaks, settings)
    checks = pd.read_csv(directory / "roll-statistics.csv", dtype="str", keep_default_na=False)
    checks["recomputed"] = [_get_recomputed_value(tables, row) for _, row in checks.iterrows()]
    is_bound = checks.printed.str.startswith("<")
    checks["decimals"] = checks.printed.str.partition(".")[2].str.len()
    checks["printed"] = checks.printed.str.removeprefix("<").astype(float)
    # The inputs are also rounded, so the last printed digit may differ by one.
    tolerance = (1.5 * 10.0**-checks.decimals).where(checks.decimals > 0, 0)
    is_interval = checks.quantity.isin(["low", "high"])
    tolerance = tolerance.mask(is_interval, tolerance.clip(lower=BOOTSTRAP_TOLERANCE))
    is_close = (checks.recomputed - checks.printed).abs() <= tolerance
    agrees = is_close.mask(is_bound, checks.recomputed < checks.printed)
    return tables | {
        "peaks": peaks,
        "strengths": strengths,
        "mean_strengths": compute_architecture_means(strengths),
        "checks": checks.assign(bound=is_bound, agrees=agrees),
    }


def _get_recomputed_value(tables: Tables, check: pd.Series) -> float:
    rows = tables[check.table]
    if check.table in CASE_COLUMNS:
        rows = rows[rows[CASE_COLUMNS[check.table]] == check.case]
    if check.feature:
        rows = rows[rows["pattern" if check.table == "hierarchy" else "feature"] == check.feature]
    value = float(rows[check.quantity].item())
    return -value if check.quantity == "t" else value  # the printed t has the opposite sign
