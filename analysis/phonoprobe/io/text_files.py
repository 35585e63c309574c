"""Tolerant reading of user-supplied text files, delimited tables and file names."""

import csv
import gzip
import io
import json
import os
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import pandas as pd

from phonoprobe.audio import AUDIO_SUFFIXES
from phonoprobe.errors import UserError, format_error_list
from phonoprobe.io.output_directory import FILE_INDEX_NAME, read_file_index

MAX_MEGABYTES = 500
MAX_ROWS = 2_000_000
HEADER_SEARCH_LINES = 50
HEADER_SEARCH_BYTES = 100_000
DELIMITERS = ",\t;|"

HeaderScore = Callable[[Sequence[str]], int]  # the count of expected columns in a header row


def raise_file_errors(path: Path, errors: Sequence[str]) -> None:
    """Raise one `UserError` that lists the `errors` in `path`, if there are any."""
    if errors:
        raise UserError(f"{path} needs correcting:\n{format_error_list(errors)}")


def check_size(path: Path, byte_count: int) -> None:
    """Raise `UserError` if `byte_count`, the uncompressed size of `path`, is over the limit."""
    if byte_count > MAX_MEGABYTES * 10**6:
        raise UserError(f"{path} is over the limit of {MAX_MEGABYTES} MB. Use a subset of it.")


def check_row_count(path: Path, row_count: int) -> None:
    """Raise `UserError` if `row_count` is over the limit, apart from a title and a header."""
    if row_count > MAX_ROWS + HEADER_SEARCH_LINES:
        raise UserError(f"{path} is over the limit of {MAX_ROWS:,} rows. Use a subset of it.")


def _read_bytes(path: Path, max_count: int) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            return file.read(max_count)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} cannot be decompressed ({error}). Restore it.") from None


def read_prefix(path: Path, byte_count: int = HEADER_SEARCH_BYTES) -> str:
    """Read the start of a text file, replacing invalid characters."""
    content = _read_bytes(path, byte_count)
    return content.decode(json.detect_encoding(content), "replace")


def read_text(path: Path) -> str:
    """Read a UTF-8 or UTF-16 file, which is compressed if its suffix is .gz."""
    check_size(path, size := path.stat().st_size)
    content = _read_bytes(path, MAX_MEGABYTES * 10**6 + 1 if path.suffix.lower() == ".gz" else size)
    check_size(path, len(content))
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = len(content[: error.start + 1].splitlines())
        raise UserError(f"{path}, line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def read_lines(path: Path, root: Path) -> Iterator[tuple[str, str]]:
    """Yield ("<path relative to root>, line <number>", stripped text) for each non-empty line."""
    relative_path = path.relative_to(root).as_posix()
    text = read_text(path)
    check_row_count(path, text.count("\n"))
    for line_number, line in enumerate(text.splitlines(), 1):
        if line.strip():
            yield f"{relative_path}, line {line_number}", line.strip()


def normalize_transcript(text: str) -> str:
    """Collapse each run of whitespace to one space, and remove a terminal's color codes."""
    return " ".join((re.sub(r"\x1b\[[\d;]*m", "", text) if "\x1b" in text else text).split())


def read_transcript(path: Path) -> str:
    """Read a text file, collapsing each run of whitespace to one space."""
    return normalize_transcript(read_text(path))


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted subdirectories of `directory`, except hidden ones."""
    with os.scandir(directory) as entries:
        return sorted(
            Path(entry) for entry in entries if entry.is_dir() and _is_visible(entry.name)
        )


def scan_directory(directory: Path) -> list[str]:
    """Return the visible names in `directory`, in any order, or [] if it cannot be listed."""
    try:
        return list(filter(_is_visible, os.listdir(directory)))  # noqa: PTH208
    except (OSError, ValueError):
        return []


def walk_directories(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each directory under `root` with its visible files, except phonoprobe's output."""
    visited = set()  # symlinks may form a cycle
    for directory, subdirectories, file_names in os.walk(root, followlinks=True):
        if (real_path := os.path.realpath(directory)) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        written = read_file_index(Path(directory)) if FILE_INDEX_NAME in file_names else {}
        outputs = {path.partition("/")[0] for path in written}
        subdirectories[:] = sorted(filter(_is_visible, set(subdirectories) - outputs))
        yield directory, sorted(filter(_is_visible, set(file_names) - outputs))


def walk_files(root: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the visible files under `root` that end in one of `suffixes` (in any case), sorted."""
    for directory, names in walk_directories(root):
        yield from (Path(directory, name) for name in names if name.lower().endswith(suffixes))


def walk_recordings(root: Path) -> Iterator[Path]:
    """Yield the audio files under `root`. Of those with one stem, only the preferred format."""
    for directory, names in walk_directories(root):
        ranks: dict[str, list[tuple[int, str]]] = {}
        for name in names:
            stem, _, suffix = name.rpartition(".")
            if (suffix := f".{suffix.lower()}") in AUDIO_SUFFIXES:
                ranks.setdefault(stem, []).append((AUDIO_SUFFIXES.index(suffix), name))
        yield from (Path(directory, min(candidates)[1]) for candidates in ranks.values())


def normalize_file_name(name: str | Path) -> str:
    """Return `name` case-folded and in Unicode normal form NFC."""
    return unicodedata.normalize("NFC", str(name)).casefold()


def resolve_paths(root: Path, paths: Iterable[str]) -> list[str]:
    """Join `paths` to `root`, matching names case-insensitively as Windows and macOS do.

    An exact match takes precedence, and an empty path stays empty.
    """

    @cache
    def index_entries(directory: str) -> dict[str, str]:
        try:
            names = sorted(os.listdir(directory or "."))  # noqa: PTH208
        except (OSError, ValueError):
            return {}
        return {normalize_file_name(name): name for name in names} | {name: name for name in names}

    def join_entry(directory: str, name: str) -> str:
        entries = index_entries(directory)
        return directory + (entries.get(name) or entries.get(normalize_file_name(name), name))

    @cache
    def resolve_directory(directory: str) -> str:
        resolved = "/" if directory.startswith("/") else "" if root == Path() else f"{root}/"
        for component in directory.split("/"):
            if component not in ("", "."):
                resolved = join_entry(resolved, component) + "/"
        return resolved

    return [
        join_entry(resolve_directory(directory + slash), name) if name else ""
        for directory, slash, name in (path.replace("\\", "/").rpartition("/") for path in paths)
    ]


def read_delimited_table(
    path: Path, required_columns: Sequence[str], score_header: HeaderScore | None = None
) -> pd.DataFrame:
    """Read a CSV or TSV file as stripped strings, with case-folded headers, indexed by row number.

    The header is the first row with the highest `score_header`, by default the first that contains
    all `required_columns`. Empty rows, unnamed columns and repeated header rows are skipped. An
    empty cell is "".
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is a workbook. Save its sheet as CSV (UTF-8), and use that file.")
    text, expected = read_text(path), {name.casefold() for name in required_columns}
    check_row_count(path, max(text.count("\n"), text.count("\r")))
    score_header = score_header or (lambda header: len(expected & set(header)))
    delimiter, header_index, header = find_header(text, score_header)
    if missing := [name for name in required_columns if name.casefold() not in header]:
        raise UserError(
            f"{path} has no column {', '.join(missing)}. Its header row must contain"
            f" {', '.join(required_columns)}, separated by commas, semicolons or tabs."
        )
    records = _parse_records(path, text, delimiter, header_index) if score_header(header) else []
    return build_table(path, records, header, header_index, delimiter)


def validate_header(path: Path, header: Sequence[str], header_index: int) -> list[str]:
    """Return an error for each name that `header` repeats."""
    return [
        f"{path.name}, row {header_index + 1}: two columns are named {name!r}; rename one"
        for name, count in Counter(header).items()
        if name and count > 1
    ]


def build_table(
    path: Path, records: list[list[str]], header: list[str], header_index: int, delimiter: str = ","
) -> pd.DataFrame:
    """Build the table of `read_delimited_table` from `records`, which start at the header row."""
    column_count, rows = len(header), {}
    errors = validate_header(path, header, header_index)
    for row_number, record in enumerate(records[1:], header_index + 2):
        cells = [cell.strip() for cell in record]
        if any(cells[column_count:]):
            errors.append(
                f"{path.name}, row {row_number}: more cells than the header has;"
                f' enclose text that contains {delimiter!r} in "quotes"'
            )
        elif any(cells) and (cells[0].casefold() != header[0] or normalize_header(cells) != header):
            rows[row_number] = cells[:column_count] + [""] * (column_count - len(cells))
    raise_file_errors(path, errors)
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=header, dtype="str")
    return table.loc[:, table.columns != ""]


def read_table_by_source(path: Path, required_columns: Sequence[str]) -> pd.DataFrame:
    """Return the table from `read_delimited_table`, indexed by "<file name>, row <number>"."""
    table = read_delimited_table(path, required_columns)
    return table.set_axis(f"{path.name}, row " + table.index.astype("str"))


def normalize_header(cells: Sequence[str]) -> list[str]:
    """Case-fold each of `cells`, and collapse its whitespace."""
    return [" ".join(cell.split()).casefold() for cell in cells]


def find_header(text: str, score_header: HeaderScore) -> tuple[str, int, list[str]]:
    """Return the delimiter, line index and names of the first row with the highest score."""
    lines = islice(io.StringIO(text[:HEADER_SEARCH_BYTES], newline=""), HEADER_SEARCH_LINES)
    candidates = [
        (delimiter, line_index, normalize_header(cells))
        for line_index, line in enumerate(lines)
        for delimiter in DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    return max(
        candidates,
        key=lambda row: (score_header(row[2]), -row[1], len(row[2])),
        default=(",", 0, []),
    )


def _parse_records(path: Path, text: str, delimiter: str, header_index: int) -> list[list[str]]:
    """Parse the records from the header on. In a TSV file, unbalanced quotes are literal text."""
    records: list[list[str]] = []
    lines = io.StringIO(text, newline="").readlines()[header_index:]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    with suppress(csv.Error):
        previous_line = 0
        for record in reader:
            if reader.line_num > previous_line + 1 and _has_unbalanced_quotes(record, delimiter):
                break
            records.append(record)
            previous_line = reader.line_num
        else:
            return records
    if delimiter == "\t":
        return [line.split("\t") for line in lines]
    raise UserError(
        f"{path}, row {header_index + len(records) + 1} has a quotation mark that does not enclose"
        ' one whole cell. Remove it, or enclose the cell in "quotes" and double those inside.'
    )


def _has_unbalanced_quotes(record: list[str], delimiter: str) -> bool:
    """Return whether two unmatched quotes merged several rows: each line is as wide as a row."""
    lines = delimiter.join(record).splitlines()
    is_full_width = all(line.count(delimiter) >= len(record) - 1 for line in lines)
    return is_full_width and (len(record) > 2 or delimiter == "\t")
