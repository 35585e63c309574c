"""The registry of corpus readers, layout detection, and loading of a corpus as a manifest."""

import json
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import pandas as pd

from phonoprobe.corpora.columns import (
    ColumnNames,
    list_standard_columns,
    rename_columns,
    validate_column_names,
)
from phonoprobe.corpora.labels import RelabelRule
from phonoprobe.corpora.manifest import DropLimitSettings, Manifest
from phonoprobe.corpora.readers import (
    accent_archive,
    allsstar,
    cmu_arctic,
    common_voice,
    directory,
    kaldi,
    l2_arctic,
    lhotse,
    sonos,
    speak_and_improve,
    speechocean,
    table,
)
from phonoprobe.corpora.recordings import drop_unusable_recordings
from phonoprobe.corpora.sampling import SampleSettings, sample_corpus
from phonoprobe.corpora.speaker_table import find_speaker_table, find_tables
from phonoprobe.corpora.unread_files import warn_unread_files
from phonoprobe.corpora.validation import build_manifest
from phonoprobe.errors import UserError, format_error_list
from phonoprobe.io.table_files import is_json
from phonoprobe.io.text_files import list_subdirectories, raise_file_errors
from phonoprobe.io.textgrid import TierNames, validate_tier_names

logger = logging.getLogger(__name__)

# A reader defines `matches_layout(directory)` and `read_utterances(root)`. The first match is used.
MARKER_FILE_READERS: dict[str, ModuleType] = {
    "sonos": sonos,
    "common-voice": common_voice,
    "l2-arctic": l2_arctic,
    "cmu-arctic": cmu_arctic,
    "speech-accent-archive": accent_archive,
    "speak-and-improve": speak_and_improve,
    "speechocean762": speechocean,
    "kaldi": kaldi,
    "lhotse": lhotse,
}
# These layouts have no marker file, so they are tried last.
FALLBACK_READERS: dict[str, ModuleType] = {"allsstar": allsstar, "folder": directory}
READERS = MARKER_FILE_READERS | {"table": table} | FALLBACK_READERS
MAX_SEARCH_DEPTH = 2  # archives unpack into nested directories, such as cv-corpus-16.1/en
# The layouts of a user's own corpus. A public corpus has files that are known to be irrelevant.
GENERIC_LAYOUTS = ("table", "folder", "lhotse", "kaldi")
# Hugging Face's names for the parts of one dataset, such as train-00000-of-00002.parquet.
PART_NAME_PATTERN = re.compile(r"metadata\.\w+|(.*\d{4}.*|train|test|dev|validation)\.parquet")


class DetectedCorpus(NamedTuple):
    """A layout's name, the path to pass to its reader and, for the layout "table", its tables."""

    layout: str
    root: Path
    tables: tuple[Path, ...] = ()


def detect_layout(path: Path, columns: ColumnNames | None = None) -> tuple[str, Path]:
    """Return the layout name of the corpus at `path`, and the root to pass to its reader."""
    return _detect_corpus(path, validate_column_names(columns or {}))[:2]


def _detect_corpus(path: Path, columns: ColumnNames) -> DetectedCorpus:
    if not path.exists():
        raise UserError(f"There is no corpus at {path}. Copy or symlink it to that path.")
    if path.is_file():
        is_lhotse = lhotse.get_manifest_type(path)
        return (
            DetectedCorpus("lhotse", path) if is_lhotse else DetectedCorpus("table", path, (path,))
        )
    directories, incomplete_tables = [path], list[Path]()
    for _ in range(MAX_SEARCH_DEPTH + 1):
        corpora = [
            corpus
            for parent in directories
            for corpus in _find_corpora(parent, columns, incomplete_tables)
        ]
        if corpora:
            return _select_corpus(path, corpora)
        directories = [child for parent in directories for child in list_subdirectories(parent)]
    # A table without the required columns may still be the only source of speakers and texts.
    tables = [name for name in find_tables(path) if not is_json(name) or ".jsonl" in name.suffixes]
    tables = incomplete_tables or [name for name in tables if name != find_speaker_table(path)]
    for layout, reader in FALLBACK_READERS.items():
        needs_table = layout == "folder" and tables and not directory.has_transcripts(path)
        if reader.matches_layout(path) and not needs_table:
            return DetectedCorpus(layout, path)
    if tables:
        return DetectedCorpus("table", tables[0], (tables[0],))  # its reader names the column
    raise UserError(
        f"{path} contains no audio files, and no known layout ({', '.join(READERS)})."
        " Unpack its archives, or describe it in a CSV table with the columns audio, speaker and"
        " text; see docs/corpora.md."
    )


def _find_corpora(root: Path, columns: ColumnNames, incomplete: list[Path]) -> list[DetectedCorpus]:
    """Return the marker-file layout of `root`, or else its tables with the required columns.

    Tables that list audio but no speakers are appended to `incomplete`.
    """
    for layout, reader in MARKER_FILE_READERS.items():
        if reader.matches_layout(root):
            return [DetectedCorpus(layout, root)]
    names = {path: list_standard_columns(path, columns) for path in find_tables(root)}
    paths = [path for path in names if "audio" in names[path]]
    incomplete += [path for path in paths if "speaker" not in names[path]]
    return [DetectedCorpus("table", path, (path,)) for path in paths if "speaker" in names[path]]


def _select_corpus(path: Path, corpora: list[DetectedCorpus]) -> DetectedCorpus:
    """Return the one corpus in `corpora`, after merging the splits and shards of a dataset."""
    english = [item for item in corpora if (item.layout, item.root.name) == ("common-voice", "en")]
    if len(corpora := english or corpora) == 1:
        return corpora[0]
    tables = tuple(name for corpus in corpora for name in corpus.tables)
    are_parts = len(tables) == len(corpora) and len({name.suffix for name in tables}) == 1
    if are_parts and all(PART_NAME_PATTERN.fullmatch(name.name) for name in tables):
        root = Path(os.path.commonpath([name.parent for name in tables]))
        return DetectedCorpus("table", root, tables)
    choices = format_error_list([f"{corpus.root} ({corpus.layout})" for corpus in corpora])
    raise UserError(f"{path} contains several corpora. Specify one of them:\n{choices}")


def parse_corpus(
    path: Path,
    columns: ColumnNames | None = None,
    tiers: TierNames | None = None,
    needs_audio: bool = True,
) -> tuple[Manifest, list[str]]:
    """Return the manifest of the valid rows at `path`, and the validation errors of the others.

    `columns` maps standard column names to the corpus's own. No recording needs to exist.
    `tiers` maps roles to TextGrid tier names, and is stored as JSON in the column `tiers`.
    Without `needs_audio`, a table needs no column `audio`.
    """
    tiers = validate_tier_names(tiers or {})
    columns = validate_column_names(columns or {})
    layout, root, tables = corpus = _detect_corpus(path, columns)
    if layout == "table":
        rows = table.read_tables(tables, columns, needs_audio)
    elif layout == "folder":
        rows = directory.read_utterances(root, columns, tiers)
    elif layout == "lhotse":
        rows = lhotse.read_utterances(root, columns)
    else:
        rows = READERS[layout].read_utterances(root)
        rows = rename_columns(rows, {n: header for n, header in columns.items() if header in rows})
    if rows.empty:
        raise UserError(
            f"{root} ({layout}) has no utterances. Check that its metadata and audio are complete."
        )
    if unknown := [f"--column {n}={header}" for n, header in columns.items() if n not in rows]:
        raise UserError(
            f"{', '.join(unknown)} matches no column of {root}. Write NAME=HEADER, with one of the"
            f" headers {', '.join(rows.columns)}."
        )
    manifest, errors = build_manifest(rows, annotate=layout in ("table", "lhotse"))
    if tiers:
        manifest = replace(manifest, utterances=manifest.utterances.assign(tiers=json.dumps(tiers)))
    if layout in GENERIC_LAYOUTS and path.is_dir():
        _report_unread_files(path, corpus, rows)
    if len(manifest.speakers) == 1:
        logger.warning(
            "%s reads as one speaker, %r, so no groups can be compared. If there are more, give"
            " each a directory, or list them in a table's column speaker.",
            path,
            manifest.speakers.speaker[0],
        )
    return manifest, errors


def _report_unread_files(path: Path, corpus: DetectedCorpus, rows: pd.DataFrame) -> None:
    """Log the audio and metadata files under `path` that `rows` do not come from."""
    used: list[Path | None] = list(corpus.tables)
    if corpus.layout == "lhotse":
        used += lhotse.find_manifests(corpus.root)
    elif corpus.layout != "kaldi":
        used.append(find_speaker_table(corpus.root if corpus.root.is_dir() else corpus.root.parent))
    files = rows.reindex(columns=["audio", "textgrid"]).astype("str").fillna("")
    references = [*map(str, filter(None, used)), *files.audio.tolist(), *files.textgrid.tolist()]
    suffixes = (
        directory.TRANSCRIPT_SUFFIXES if corpus.layout == "folder" else table.SIDECAR_SUFFIXES
    )
    warn_unread_files(path, filter(None, references), suffixes)


def read_manifest(
    path: Path,
    sample: SampleSettings | None = None,
    labels: Mapping[str, RelabelRule] | None = None,
    columns: ColumnNames | None = None,
    tiers: TierNames | None = None,
) -> Manifest:
    """List, validate and optionally sample the corpus at `path`, without opening any recording.

    `labels` defines the groups that `sample` balances; the manifest keeps the original values.
    Audio paths are relative if `path` is.
    """
    manifest, errors = parse_corpus(path, columns, tiers)
    raise_file_errors(path, errors)
    return sample_corpus(manifest, sample, labels or {}) if sample else manifest


def load_corpus(
    path: Path,
    drop_limit: DropLimitSettings,
    sample: SampleSettings | None = None,
    labels: Mapping[str, RelabelRule] | None = None,
    columns: ColumnNames | None = None,
    tiers: TierNames | None = None,
) -> Manifest:
    """Return the manifest from `read_manifest`, without the utterances whose audio is unusable."""
    return drop_unusable_recordings(read_manifest(path, sample, labels, columns, tiers), drop_limit)
