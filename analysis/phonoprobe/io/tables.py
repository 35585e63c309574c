"""Directories of named tables: Parquet for intermediate data, CSV for results."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, Self

import pandas as pd

Tables = dict[str, pd.DataFrame]
Metrics = dict[str, dict[str, Any]]

# Columns of user-supplied text, in which "007" and "NA" are labels, not a number and a null.
LABEL_COLUMNS = (
    "corpus", "encoder", "variable", "group", "reference", "trained_on", "speaker", "utterance",
    "phone", "bias_phonemes", "variance_phonemes", "word", "reason", "detail", "model",
    "audio", "checkpoint", "family", "revision", "feature", "target", "first", "second", "confound",
    "baseline", "adjusted_for", "recognized_word", "recognized_phone", "transcript", "hypothesis",
)  # fmt: skip
# A spreadsheet evaluates a cell with one of these prefixes, unless an apostrophe precedes it.
FORMULA_PREFIX_PATTERN = r"^([=+\-@\t\r'])"
MAX_CACHED_TABLES = 128


@dataclass(frozen=True)
class TableSet:
    """Base class of dataclasses whose fields are stored as `<field>.parquet` in one directory."""

    def save(self, directory: Path) -> None:
        """Write every field that is not None to `directory`."""
        tables = {name: table for name, table in vars(self).items() if table is not None}
        write_parquets(tables, directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the tables that `save` wrote to `directory`."""
        return cls(**read_parquets(directory))


def concatenate_tables(table_sets: Iterable[Tables]) -> Tables:
    """Concatenate the tables that have the same name."""
    tables_by_name = defaultdict(list)
    for table_set in table_sets:
        for name, table in table_set.items():
            tables_by_name[name].append(table)
    return {
        name: pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
        for name, tables in tables_by_name.items()
    }


def add_constant_columns(tables: Tables, **columns: object) -> Tables:
    """Return the tables with the constant `columns` prepended."""
    return {
        name: table.assign(**columns)[[*columns, *table.columns]] for name, table in tables.items()
    }


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    """Write `table` compactly.

    Floats compress best split into byte streams, unless so few are distinct that a dictionary wins.
    """
    floats = [
        str(name)
        for name, column in table.items()
        if column.dtype.kind == "f" and column.nunique() > column.count() / 8
    ]
    table.to_parquet(
        path,
        index=False,
        compression="zstd",
        use_byte_stream_split=floats,
        use_dictionary=[str(name) for name in table if str(name) not in floats],
    )


def write_parquets(tables: Tables, directory: Path) -> None:
    """Write each table as `directory/<name>.parquet`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_parquet(table, directory / f"{name}.parquet")


def read_parquets(directory: Path) -> Tables:
    """Read every Parquet table in `directory`, keyed by file stem."""
    return {path.stem: pd.read_parquet(path) for path in sorted(directory.glob("*.parquet"))}


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a result table, escaping labels that a spreadsheet would evaluate as formulas."""
    labels = {
        column: table[column].astype("str").str.replace(FORMULA_PREFIX_PATTERN, r"'\1", regex=True)
        for column in table.columns.intersection(LABEL_COLUMNS)
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    table.assign(**labels).to_csv(path, index=False, float_format="%.5g", lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """Read a table written by `write_csv`. A missing label becomes the empty string."""
    return _parse_csv(path.read_bytes()).copy()


@lru_cache(MAX_CACHED_TABLES)
def _parse_csv(content: bytes) -> pd.DataFrame:
    """The result is cached, because a report's sections read the same tables many times."""
    table = pd.read_csv(
        BytesIO(content),
        dtype=dict.fromkeys(LABEL_COLUMNS, "str"),
        keep_default_na=False,
        na_values=[""],
    )
    for column in table.columns.intersection(LABEL_COLUMNS):
        table[column] = table[column].fillna("").str.removeprefix("'")
    return table


def write_csvs(tables: Tables, directory: Path) -> None:
    """Write each table as `directory/<name>.csv`."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_csv(table, directory / f"{name}.csv")


def read_csvs(directory: Path) -> Tables:
    """Read every result table in `directory`, keyed by file stem."""
    return {path.stem: read_csv(path) for path in sorted(directory.glob("*.csv"))}


def write_metrics(metrics: Metrics, path: Path) -> None:
    """Write a study's summary metrics as JSON, for `dvc metrics`."""
    path.write_text(json.dumps(metrics, indent=2) + "\n")
