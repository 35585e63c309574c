"""The optional table of speaker attributes next to a corpus's audio or manifest."""

import logging
from pathlib import Path

import pandas as pd

from phonoprobe.corpora.columns import (
    ColumnNames,
    list_standard_columns,
    read_standard_table,
    rename_columns,
)
from phonoprobe.corpora.labels import normalize_label
from phonoprobe.corpora.validation import build_speaker_table
from phonoprobe.errors import format_error_list
from phonoprobe.io.output_directory import read_file_index
from phonoprobe.io.table_files import TABLE_SUFFIXES
from phonoprobe.io.text_files import normalize_file_name, raise_file_errors, scan_directory

logger = logging.getLogger(__name__)

SPEAKER_TABLE_STEMS = ("speakers", "participants", "speakerinfo", "demographics", "metadata")


def find_tables(directory: Path) -> list[Path]:
    """Return the tables and manifests in `directory`, except those that phonoprobe wrote."""
    names = [name for name in scan_directory(directory) if name.lower().endswith(TABLE_SUFFIXES)]
    written = read_file_index(directory) if names else {}
    paths = [directory / name for name in sorted(names) if name[0] != "~" and name not in written]
    return [path for path in paths if not path.is_dir()]


def find_speaker_table(directory: Path) -> Path | None:
    """Return the table in `directory` that has one of `SPEAKER_TABLE_STEMS` and lists speakers."""
    paths = [path for path in reversed(find_tables(directory)) if path.suffix.lower() != ".json"]
    by_stem = {normalize_label(path.name.partition(".")[0]): path for path in paths}
    for path in filter(None, map(by_stem.get, SPEAKER_TABLE_STEMS)):
        if path == by_stem.get("speakers"):
            return path
        names = list_standard_columns(path, {})
        if "speaker" in names and not names & {"audio", "text", "start"}:
            return path
    return None


def read_speakers(path: Path | None, columns: ColumnNames) -> pd.DataFrame:
    """Read and validate the speaker table at `path`. Return an empty table if it is None."""
    if path is None:
        return pd.DataFrame({"speaker": []}, dtype="str")
    rows, matches = read_standard_table(path, [], columns)
    if not (header := matches.get("speaker") or matches.get("utterance")):  # such as `id`
        read_standard_table(path, ["speaker"], columns)
    renamed = {name: matches[name] for name in columns if name in matches}
    rows = rename_columns(rows, renamed | {"speaker": str(header)})
    has_speaker = rows.speaker != ""
    speakers, errors = build_speaker_table(rows.speaker[has_speaker], rows[has_speaker])
    errors += [f"{source}: no speaker is given" for source in rows.index[~has_speaker]]
    raise_file_errors(path, errors)
    return speakers


def join_speaker_table(rows: pd.DataFrame, path: Path, columns: ColumnNames) -> pd.DataFrame:
    """Add to `rows` each attribute that only the speaker table at `path` has."""
    speakers = read_speakers(path, columns)
    speakers = speakers.groupby(speakers.pop("speaker").map(normalize_file_name)).first()
    keys = rows.speaker.map({name: normalize_file_name(name) for name in rows.speaker.unique()})
    if len(unlisted := rows.speaker[~keys.isin(speakers.index)].unique()):
        logger.warning("The speaker table %s lacks:\n%s", path, format_error_list(sorted(unlisted)))
    return rows.assign(**{name: keys.map(speakers[name]) for name in speakers if name not in rows})
