"""Tables and manifests with one row per utterance, including NeMo's and Hugging Face's."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from phonoprobe.audio import MAX_MISSING_SECONDS, AudioError, read_duration, select_channel
from phonoprobe.corpora.audio_commands import resolve_recipe_paths
from phonoprobe.corpora.channels import parse_channels
from phonoprobe.corpora.columns import (
    ColumnNames,
    find_sentence_columns,
    read_standard_table,
    rename_columns,
)
from phonoprobe.corpora.speaker_table import find_speaker_table, join_speaker_table
from phonoprobe.corpora.validation import parse_seconds
from phonoprobe.io.table_files import is_json
from phonoprobe.io.text_files import (
    normalize_file_name,
    normalize_transcript,
    read_transcript,
    resolve_paths,
    scan_directory,
)

logger = logging.getLogger(__name__)

MIN_PRECUT_START_SECONDS = 0.5
MAX_PROBED_ROWS = 10
REQUIRED_COLUMNS = ("audio", "speaker")
SIDECAR_SUFFIXES = (".lab", ".txt")


def read_tables(
    paths: Sequence[Path], columns: ColumnNames, needs_audio: bool = True
) -> pd.DataFrame:
    """Read the splits or shards of one corpus, and the speaker table next to them."""
    root = Path(os.path.commonpath([path.parent for path in paths]))
    tables = [_read_table(path, root, columns, needs_audio) for path in paths]
    rows = pd.concat(tables).fillna("")
    if len(paths) > 1 and rows.utterance.duplicated().any():  # each part has its own IDs
        prefixes = [f"{path.relative_to(root).as_posix()}/" for path in paths]
        ids = [prefix + table.utterance for prefix, table in zip(prefixes, tables, strict=True)]
        rows["utterance"] = pd.concat(ids).array
    spellings: dict[str, str] = {}
    speakers = {
        name: spellings.setdefault(normalize_file_name(name), name)
        for name in rows.speaker.unique()
    }
    rows["speaker"] = rows.speaker.map(speakers)
    speaker_path = find_speaker_table(root)
    is_separate = speaker_path and speaker_path not in paths
    return join_speaker_table(rows, speaker_path, columns) if speaker_path and is_separate else rows


def _read_table(path: Path, root: Path, columns: ColumnNames, needs_audio: bool) -> pd.DataFrame:
    """Read one table. Paths are relative to it, and the default utterance ID is `audio[@start]`."""
    required = REQUIRED_COLUMNS if needs_audio else ("speaker",)
    rows, matches = read_standard_table(path, required, columns)
    if "audio" not in matches:  # the row's location becomes its default utterance ID
        rows, matches = rows.assign(audio=rows.index), matches | {"audio": "audio"}
    rows = rename_columns(rows, matches)
    rows = rows.assign(
        **{n: "" for n in ("utterance", "textgrid", "start", "end") if n not in rows}
    )
    prefix = "" if path.parent == root else f"{path.parent.relative_to(root).as_posix()}/"
    is_embedded = rows.audio.str.startswith("#") & (path.suffix.lower() == ".parquet")
    names = rows.audio.mask(is_embedded, path.name + rows.audio)
    # NeMo also accepts paths that are relative to its working directory.
    ancestors = [path.parent / "..", path.parent / "../.."] if is_json(path) else []
    audio = resolve_recipe_paths(names.tolist(), [path.parent, *ancestors])
    if "text" not in rows:
        rows["text"] = pd.array(_read_sidecars(audio), "str")
        if not rows.text.any() and (headers := find_sentence_columns(rows)):
            logger.warning(
                "%s has no column text. If one of %s is the transcript, give --column text=HEADER.",
                path,
                [matches.get(header, header) for header in headers],
            )
    if "channel" in rows and (channels := parse_channels(rows.channel, audio)) is not None:
        audio = list(map(select_channel, audio, channels))
        names = pd.Series(map(select_channel, names.tolist(), channels), rows.index, dtype="str")
        del rows["channel"]
    if matches["audio"] != "audio_filepath" and "start" not in matches:
        rows = rows.drop(columns="duration", errors="ignore")
    if "start" in matches:
        rows = _resolve_spans(rows, audio)
    start = parse_seconds(rows.start)[0]
    suffixes = ("@" + start[start > 0].astype("str")).reindex(rows.index, fill_value="")
    ids = prefix + names.str.replace("\\", "/") + suffixes
    if ids.duplicated().any():  # two speakers may start together
        speakers = rows.speaker.map(normalize_file_name)
        ids = ids.mask(speakers.groupby(ids).transform("nunique") > 1, ids + "@" + speakers)
    return rows.assign(
        utterance=rows.utterance.where(rows.utterance != "", ids),
        audio=audio,
        textgrid=resolve_paths(path.parent, rows.textgrid.tolist()),
        text=list(map(normalize_transcript, rows.text.tolist())),
    ).set_axis(prefix + rows.index)


def _resolve_spans(rows: pd.DataFrame, audio: list[str]) -> pd.DataFrame:
    """Replace `duration` with `end`, and clear both times if the files are already cut to them."""
    durations = rows.get("duration", rows.start.str[:0])
    start, end, duration = parse_seconds(rows.start, rows.end, durations)
    end = end.mask(rows.end == "", (start.fillna(0) + duration).where(duration > 0).round(9))
    rows = rows.drop(columns="duration", errors="ignore")
    if _are_precut(audio, start, end):
        return rows.assign(start="", end="")
    if not durations.any():
        return rows
    # An invalid value is kept, for validation to report.
    invalid_ends = rows.end.mask((rows.end == "") & duration.isna(), durations)
    return rows.assign(
        start=rows.start.mask(start.notna(), start.astype("str")),
        end=invalid_ends.mask(end.notna(), end.astype("str")),
    )


def _are_precut(audio: list[str], start: pd.Series, end: pd.Series) -> bool:
    """Return whether the times locate each file in an original recording, whose excerpt it is."""
    positions = np.flatnonzero((start > MIN_PRECUT_START_SECONDS) & end.notna())
    if not len(positions) or len(set(audio)) < len(audio):
        return False
    try:
        return all(
            abs(read_duration(audio[n]) - (end.iloc[n] - start.iloc[n])) < MAX_MISSING_SECONDS
            for n in positions[:MAX_PROBED_ROWS]
        )
    except AudioError:
        return False


def _read_sidecars(audio_paths: list[str]) -> list[str]:
    """Return the content of the .lab or .txt file next to each recording, or ""."""

    @cache
    def index_sidecars(directory: str) -> dict[str, Path]:
        names = sorted(scan_directory(Path(directory)), reverse=True)
        paths = [Path(directory, name) for name in names if name.lower().endswith(SIDECAR_SUFFIXES)]
        return {normalize_file_name(path.stem): path for path in paths}

    texts = []
    for directory, _, name in (path.rpartition("/") for path in audio_paths):
        sidecars = index_sidecars(directory)
        path = sidecars.get(normalize_file_name(name.rpartition(".")[0])) if sidecars else None
        texts.append(read_transcript(path) if path else "")
    return texts
