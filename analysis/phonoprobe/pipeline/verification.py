"""Compare a rerun's result tables with the committed ones."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from phonoprobe.errors import UserError
from phonoprobe.io.git import GitError, list_commit_files, read_blob
from phonoprobe.io.tables import LABEL_COLUMNS
from phonoprobe.pipeline.lockfile import list_altered_scores
from phonoprobe.pipeline.paths import RESULTS_DIRECTORY, ProfilePaths
from phonoprobe.pipeline.stage import read_profile
from phonoprobe.pipeline.stage_graph import LOCK_PATH, StageGraph, list_files
from phonoprobe.pipeline.tolerances import EXACT, IGNORED, get_column_tolerance, get_row_tolerances

IGNORED_DIRECTORY = "provenance"
KEY_COLUMNS = ("corpus", "encoder", "model", "run", "variable", "group", "feature", "target")
# Embedding at another precision changes small values, so `--findings` compares only these tables.
FINDING_TABLES = (
    "summary.csv", "fingerprint/fingerprints.csv", "finetuning/verdicts.csv", "claims/tested.csv",
)  # fmt: skip
CONCLUSION_COLUMNS = ("diagnosis", "shared_diagnosis", "verdict")
UNDECIDED_CONCLUSIONS = ("underpowered", "inconclusive")


@dataclass
class VerificationResult:
    """The numbers of compared tables, recomputed tables and compared cells, and the mismatches."""

    tables: int = 0
    rewritten: int = 0
    cells: int = 0
    mismatches: list[str] = field(default_factory=list)


def verify_results(profile: str, revision: str, findings_only: bool = False) -> VerificationResult:
    """Compare the working directory's tables for `profile` with those of the Git `revision`.

    A stored score that no stage wrote is a mismatch too. With `findings_only`, compare only the
    conclusions, and the main estimates to their committed confidence intervals.
    """
    directory = RESULTS_DIRECTORY / profile

    def is_compared(file: Path) -> bool:
        if findings_only:
            return file.relative_to(directory).as_posix() in FINDING_TABLES
        return not (file.is_relative_to(directory / IGNORED_DIRECTORY) or file.name.startswith("."))

    try:
        blob_ids = list_commit_files(Path(), revision, f"{directory}/")
    except GitError as error:
        raise UserError(
            f"The committed tables cannot be read ({error}). Run this at the root of a clone that"
            f" contains the revision {revision}."
        ) from None
    committed = {Path(name): blob for name, blob in blob_ids.items() if is_compared(Path(name))}
    if not committed:
        raise UserError(
            f"{revision} contains no tables in {directory}. Specify a profile whose results are"
            " committed, and run this at the root of the clone."
        )
    local_files = set(filter(is_compared, list_files(directory)))
    paths = ProfilePaths(Path(), profile)
    result = VerificationResult(len(committed), _count_rewritten(local_files, paths))
    if LOCK_PATH.exists():
        altered = list_altered_scores(StageGraph(read_profile(profile)), paths.data)
        result.mismatches += [f"{path}: these scores differ from dvc.lock" for path in altered]
    for file in sorted({*committed, *local_files}):
        if file in local_files and file in committed:
            contents = read_blob(Path(), committed[file]), file.read_bytes()
            cell_count, mismatches = compare_files(file, *contents, findings_only)
            result.cells += cell_count
        else:
            mismatches = ["is not committed" if file in local_files else "is missing"]
        result.mismatches += [f"{file.relative_to(directory)}: {line}" for line in mismatches]
    if not (result.mismatches or result.rewritten):
        raise UserError(
            f"No table in {directory} was computed here, so there is no rerun to compare. Rerun the"
            " stages first, as docs/pipeline.md describes."
        )
    return result


def _count_rewritten(tables: set[Path], paths: ProfilePaths) -> int:
    """Count the `tables` written since a stage first ran in this checkout."""
    marker = paths.first_run_marker
    return sum(marker.exists() and f.stat().st_mtime >= marker.stat().st_mtime for f in tables)


def compare_files(
    file: Path, committed: bytes, rerun: bytes, findings_only: bool = False
) -> tuple[int, list[str]]:
    """Return the number of cells compared, and a message for each column that differs."""
    if file.suffix not in (".csv", ".json") or not (committed.strip() and rerun.strip()):
        return 0, [] if committed == rerun else ["differs"]
    try:
        expected, actual = parse_table(file, committed), parse_table(file, rerun)
    except ValueError as error:
        return 0, [f"cannot be read ({str(error).strip()})"]
    if unmatched_columns := expected.columns.symmetric_difference(actual.columns).tolist():
        return 0, [f"only one side has {', '.join(unmatched_columns)}"]
    if len(expected) != len(actual):
        return 0, [f"has {len(actual)} rows; committed, {len(expected)}"]
    columns = [column for column in expected if get_column_tolerance(file, column) != IGNORED]
    if findings_only:  # `layer` is excluded, because it is selected among near ties
        labels = (*KEY_COLUMNS, *CONCLUSION_COLUMNS)
        columns = [name for name in columns if name in labels or _get_interval(name, expected)]
    messages = [_compare_column(file, name, expected, actual, findings_only) for name in columns]
    return len(expected) * len(columns), list(filter(None, messages))


def parse_table(file: Path, content: bytes) -> pd.DataFrame:
    """Parse every cell as text. A metrics file becomes one row, with dotted column names."""
    if file.suffix == ".json":
        return pd.json_normalize({"": json.loads(content)}).map(json.dumps).replace("null", "")
    return pd.read_csv(io.BytesIO(content), dtype="str", keep_default_na=False)


def _get_interval(column: str, table: pd.DataFrame) -> list[pd.Series]:
    """Return the lower and upper confidence bounds of `column`, or [] if it has none."""
    names = [bound if column == "value" else f"{column}_{bound}" for bound in ("low", "high")]
    return [pd.to_numeric(table[name]) for name in names] if set(names) <= set(table) else []


def _compare_column(
    file: Path, column: str, expected: pd.DataFrame, actual: pd.DataFrame, findings_only: bool
) -> str:
    """Describe the first mismatch in `column`, or return "". An undeclared column must be equal."""
    old, new = expected[column], actual[column]
    matches, rules = old == new, pd.Series("text, exactly", old.index)
    if column not in LABEL_COLUMNS and not matches.all():
        old_values, new_values = (pd.to_numeric(cells, errors="coerce") for cells in (old, new))
        tolerances = [entry or EXACT for entry in get_row_tolerances(file, column, expected)]
        for tolerance in set(tolerances):
            rows = old_values.notna() & pd.Series([entry == tolerance for entry in tolerances])
            matches |= rows & tolerance.match_values(old_values, new_values)
            rules[rows] = str(tolerance)
        if (findings_only or column == "position") and (bounds := _get_interval(column, expected)):
            matches |= new_values.between(*bounds)
            rules += " or the committed interval"
    if findings_only and column in CONCLUSION_COLUMNS:
        matches |= old.isin(UNDECIDED_CONCLUSIONS) | new.isin(UNDECIDED_CONCLUSIONS)
        rules[:] = "equal, unless one is undecided"
    if matches.all():
        return ""
    row = matches.idxmin()
    labels = ", ".join(filter(None, expected.filter([*KEY_COLUMNS, "layer"]).loc[row]))
    location = f" in {(~matches).sum()} of {len(old)} rows, first at line {row + 2}"
    return (
        f"{column.strip('.')} differs{location if len(old) > 1 else ''}{labels and f' ({labels})'}:"
        f" {new[row] or 'empty'}; committed, {old[row] or 'empty'} [{rules[row]}]"
    )
