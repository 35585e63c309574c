"""Reading of a user's CSV, JSON Lines, Parquet or Excel table as strings."""

import datetime
import json
import logging
import math
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.errors import UserError
from phonoprobe.io import text_files
from phonoprobe.io.text_files import HeaderScore, check_row_count, check_size, normalize_header

logger = logging.getLogger(__name__)

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".jsonl.gz", ".json.gz")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (
    ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES,
)  # fmt: skip
MAX_FIRST_RECORD_BYTES = 2**22
PARQUET_BATCH_ROWS = 64


def is_json(path: Path) -> bool:
    """Return whether `path` is named as a JSON or JSON Lines file."""
    return path.name.lower().endswith(JSON_SUFFIXES)


def read_column_names(path: Path, score_header: HeaderScore) -> list[str]:
    """Return the normalized column names at `path` from its first rows, or [] if it is invalid."""
    try:
        if is_json(path):
            text = text_files.read_prefix(path, MAX_FIRST_RECORD_BYTES).lstrip("[ \t\r\n")
            record = json.JSONDecoder().raw_decode(text)[0]
            names = [*record, *flatten_record(record)] if isinstance(record, dict) else []
            return normalize_header(names)
        if path.suffix.lower() == ".parquet":
            with _open_parquet(path) as file:
                return normalize_header(file.schema_arrow.names)
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            with _open_workbook(path) as workbook:
                headers = [_find_sheet_header(sheet, score_header)[1] for sheet in workbook]
            return max(headers, key=score_header)
        return text_files.find_header(text_files.read_prefix(path), score_header)[2]
    except (UserError, OSError, ValueError):
        return []


def read_table(path: Path, score_header: HeaderScore) -> pd.DataFrame:
    """Read `path` as stripped strings, with normalized headers, indexed by its rows' locations.

    In a spreadsheet, the header is the first row with the highest `score_header`. A Parquet cell
    with embedded audio becomes the suffix of its audio reference, such as `#audio[7]`.
    """
    if is_json(path):
        records = read_json_records(path)
        return build_record_table({key: flatten_record(records[key]) for key in records})
    if path.suffix.lower() == ".parquet":
        table = _read_parquet(path)
    elif path.suffix.lower() in WORKBOOK_SUFFIXES:
        table = _read_workbook(path, score_header)
    else:
        table = text_files.read_delimited_table(path, (), score_header)
    return table.set_axis(f"{path.name}, row " + table.index.astype("str"))


def read_json_records(path: Path) -> dict[str, dict[str, Any]]:
    """Return the objects of a JSON Lines file or of a JSON array, by their locations."""
    text, name, records = text_files.read_text(path), path.name, {}
    is_array, line_number = text.lstrip().startswith("["), 0
    try:
        if is_array:
            items = json.loads(text)
            check_row_count(path, len(items))
            records = {f"{name}, record {n}": item for n, item in enumerate(items, 1)}
        else:
            check_row_count(path, max(text.count("\n"), text.count("\r")))
            # str.splitlines would also split at U+2028, which JSON allows inside a string.
            lines = text.split("\n" if "\n" in text else "\r")
            for line_number, line in enumerate(lines, 1):
                if line.strip():
                    records[f"{name}, line {line_number}"] = json.loads(line)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {line_number or error.lineno} is not valid JSON ({error.msg}). Write one"
            " object per line, or one array of objects."
        ) from None
    errors = [f"{key}: not a JSON object" for key in records if not isinstance(records[key], dict)]
    text_files.raise_file_errors(path, errors)
    return records


def flatten_record(record: dict[str, Any]) -> dict[str, str]:
    """Format the values of `record`. A nested object's keys become `<key>_<nested key>`."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= {f"{key}_{name}": format_cell(item) for name, item in value.items()}
        else:
            cells[key] = value.strip() if isinstance(value, str) else format_cell(value)
    return cells


def build_record_table(records: dict[str, dict[str, str]]) -> pd.DataFrame:
    """Build a table of `records` by location. Keys that differ only in case share a column."""
    table = pd.DataFrame(list(records.values()), list(records), dtype="str")
    columns: dict[str, pd.Series] = {}
    for name, key in zip(normalize_header(list(table)), table, strict=True):
        columns[name] = columns[name].fillna(table[key]) if name in columns else table[key]
    return pd.DataFrame(columns, table.index).fillna("")


def format_cell(value: Any) -> str:
    """Format `value` as a CSV file would hold it. A null or a list of several items is ""."""
    if isinstance(value, list):
        return format_cell(value[0]) if len(value) == 1 else ""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(value).removesuffix(".0")
    return "" if value is None or isinstance(value, dict) else str(value).strip()


@contextmanager
def _open_parquet(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            yield file
    except (ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as Parquet ({error}). Restore it.") from None


def _read_parquet(path: Path) -> pd.DataFrame:
    """Read the table, with Hugging Face's class labels by name. Rows are numbered from 1."""
    from pyarrow import types

    columns: dict[str, list[str]] = {}
    with _open_parquet(path) as file:
        check_row_count(path, row_count := file.metadata.num_rows)
        metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features") or {}
        for field in file.schema_arrow:
            name, is_struct = field.name, types.is_struct(field.type)
            children = {child.name for child in field.type} if is_struct else set()
            if children & {"bytes", "array"} or str(field.type).endswith("binary"):
                columns[name] = _list_audio_cells(file, name)
            elif is_struct:
                cells = [flatten_record({name: cell}) for cell in _read_values(file, name)]
                for key in (f"{name}_{child.name}" for child in field.type):
                    columns[key] = [cell.get(key, "") for cell in cells]
            elif not name.startswith("__index_level"):
                values, feature = _read_values(file, name), features.get(name)
                if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
                    values = list(map(dict(enumerate(feature.get("names", []))).get, values))
                columns[name] = list(map(format_cell, values))
    header = normalize_header(list(columns))
    text_files.raise_file_errors(path, text_files.validate_header(path, header, 0))
    return pd.DataFrame(columns, range(1, row_count + 1), dtype="str").set_axis(header, axis=1)


def _read_values(file: Any, name: str) -> list[Any]:
    values = file.read([name])[name]
    # A cast gives the shortest decimal form of a float32: 0.1 instead of 0.10000000149.
    if values.type == "float":
        values = values.cast("string").cast("double")
    return values.to_pylist()


def _list_audio_cells(file: Any, name: str) -> list[str]:
    """Return a reference suffix per embedded recording, and the path of each other recording."""
    metadata = file.metadata
    chunks = [
        metadata.row_group(group).column(index)
        for index in range(metadata.num_columns)
        if file.schema.column(index).path in (name, f"{name}.bytes")
        for group in range(metadata.num_row_groups)
    ]
    suffixes = [f"#{name}[{row}]" for row in range(metadata.num_rows)]
    if all(chunk.statistics and chunk.statistics.null_count == 0 for chunk in chunks):
        return suffixes  # without reading the audio
    batches = file.iter_batches(PARQUET_BATCH_ROWS, columns=[name])
    cells = (cell for batch in batches for cell in batch[name].to_pylist())
    return [
        cell.get("path") or suffix if isinstance(cell, dict) and not cell["bytes"] else suffix
        for cell, suffix in zip(cells, suffixes, strict=True)
    ]


@contextmanager
def _open_workbook(path: Path) -> Iterator[list[Any]]:
    """Yield the worksheets of `path`, with the stored results of their formulas."""
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(entry.file_size for entry in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions
            closing(load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # some writers declare too few rows
            yield workbook.worksheets
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError, OSError) as error:
        raise UserError(
            f"{path} cannot be read as a workbook ({error}). Save it again, without a password."
        ) from None


def _iter_sheet_rows(sheet: Any) -> Iterator[list[str]]:
    """Yield each row as it is displayed: 7 in the format 000 is 007, and a time is its seconds."""
    for row in sheet.iter_rows():
        cells = []
        for cell in row:
            value = cell.value
            if isinstance(value, datetime.time):
                value = pd.Timedelta(value.isoformat())
            if isinstance(value, datetime.timedelta):
                value = value.total_seconds()
            elif type(value) is int and re.fullmatch("00+", cell.number_format):
                value = str(value).zfill(len(cell.number_format))
            cells.append(format_cell(value))
        yield cells


def _find_sheet_header(sheet: Any, score_header: HeaderScore) -> tuple[int, list[str]]:
    rows = map(normalize_header, islice(_iter_sheet_rows(sheet), text_files.HEADER_SEARCH_LINES))
    return max(enumerate(rows), key=lambda row: score_header(row[1]), default=(0, []))


def _read_workbook(path: Path, score_header: HeaderScore) -> pd.DataFrame:
    """Read the sheet whose header scores highest, and name the others that have content."""
    with _open_workbook(path) as sheets:
        headers = [_find_sheet_header(sheet, score_header) for sheet in sheets]
        scores = [score_header(header) for _, header in headers]
        selected = sheets[scores.index(max(scores))]
        if scores.count(max(scores)) > 1 and max(scores) > 1:
            titles = [
                sheet.title for sheet, n in zip(sheets, scores, strict=True) if n == max(scores)
            ]
            raise UserError(f"{path} has several sheets to read: {titles}. Combine them in one.")
        for sheet in sheets:
            if sheet is not selected and any(map(any, _iter_sheet_rows(sheet))):
                logger.warning("Not reading the sheet %r of %s.", sheet.title, path)
        header_index, header = headers[sheets.index(selected)]
        records = list(islice(_iter_sheet_rows(selected), header_index, None))
    width = max(map(len, records), default=0)
    return text_files.build_table(
        path, records, [*header, *[""] * (width - len(header))], header_index
    )
