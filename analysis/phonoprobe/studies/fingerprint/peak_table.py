"""Read and validate a peak table in the format of data/published/roll-peak-positions.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

from phonoprobe.errors import UserError, format_error_list
from phonoprobe.io.text_files import read_delimited_table
from phonoprobe.studies.fingerprint.probe_targets import ARCHITECTURES, FEATURES

NUMERIC_COLUMNS = ("params_millions", *FEATURES)
REQUIRED_COLUMNS = ("model", "architecture", *NUMERIC_COLUMNS)
MISSING_VALUE_LABELS = ("", "na", "n/a", "nan", "-", "–")
MAX_MODEL_COUNT = 500


def read_peak_table(path: Path) -> pd.DataFrame:
    """Read and validate the delimited text file at `path`."""
    return _parse_cells(read_delimited_table(path, REQUIRED_COLUMNS), str(path))


def convert_peak_table(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """Validate `table` by the same rules as a file. `source` names it in error messages."""
    table = table.reset_index(drop="model" not in table.index.names)
    table = table.rename(columns=lambda name: str(name).strip().casefold())
    if invalid := [name for name in REQUIRED_COLUMNS if list(table).count(name) != 1]:
        raise UserError(f"{source} must have exactly one column named {', '.join(invalid)}.")
    return _parse_cells(table.astype("str").fillna("").map(str.strip).astype("str"), source)


def _parse_cells(cells: pd.DataFrame, source: str) -> pd.DataFrame:
    """Convert the text `cells` to a peak table. `family` defaults to the first word of `model`.

    Raises:
        UserError: Naming `source`, and listing every invalid cell by its index in `cells`.
    """
    if len(cells) > MAX_MODEL_COUNT:
        raise UserError(f"{source} has {len(cells)} models. The maximum is {MAX_MODEL_COUNT}.")
    model = cells.model
    first_word = model.str.extract(r"([^-_/ ]*)[^/]*$", expand=False)
    family = cells.family.mask(cells.family == "", first_word) if "family" in cells else first_word
    peaks = pd.DataFrame({"model": model, "family": family.str.casefold()})
    peaks["architecture"] = cells.architecture.str.casefold()

    has_decimal_commas = any(cells[feature].str.contains(",").any() for feature in FEATURES)
    thousands_pattern = rf"[1-9]\d{{0,2}}[{'.' if has_decimal_commas else ','}]\d{{3}}"
    checks = [
        ("model", (model != "") & ~model.duplicated(), "a unique, nonempty name"),
        ("architecture", peaks.architecture.isin(ARCHITECTURES), "transformer or conformer"),
    ]
    for column in NUMERIC_COLUMNS:
        text = cells[column]
        values = peaks[column] = pd.to_numeric(text.str.replace(",", "."), errors="coerce") * 1.0
        if column in FEATURES:
            is_valid, expected = values.between(0, 1), "a relative depth from 0 to 1"
        else:
            is_valid = values.between(0, np.inf, "neither") & ~text.str.fullmatch(thousands_pattern)
            expected = "a number above 0, with no thousands separator"
        checks.append((column, is_valid | text.str.casefold().isin(MISSING_VALUE_LABELS), expected))
    errors = [
        f"row {row} ({model[row]}): {column} is {cells[column][row]!r}; expected {expected}"
        for column, is_valid, expected in checks
        for row in cells.index[~is_valid]
    ]
    if errors:
        raise UserError(f"{source} has invalid values:\n{format_error_list(errors)}")
    return peaks.reset_index(drop=True)
