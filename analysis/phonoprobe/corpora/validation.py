"""Validation of a reader's rows, and their conversion to a manifest."""

import logging

import numpy as np
import pandas as pd

from phonoprobe.audio import count_channels
from phonoprobe.corpora.columns import HEADER_ALIASES, is_transcript_column
from phonoprobe.corpora.labels import (
    COLUMN_SYNONYMS,
    MAX_AGE,
    find_invalid_ages,
    normalize_label,
    normalize_labels,
)
from phonoprobe.corpora.manifest import OPTIONAL_COLUMN_DEFAULTS, Manifest
from phonoprobe.errors import format_error_list

logger = logging.getLogger(__name__)

UTTERANCE_COLUMNS = ["utterance", "speaker", "audio", *OPTIONAL_COLUMN_DEFAULTS]
# Normalized names of the columns in which two values for one speaker are an error.
DEMOGRAPHIC_COLUMNS = {
    *COLUMN_SYNONYMS["gender"], *COLUMN_SYNONYMS["first_language"], *COLUMN_SYNONYMS["age"],
    "agegroup", "dialect", "ethnicity", "race", "birthplace",
}  # fmt: skip
# These are never speaker attributes, even if each speaker has only one recording.
IGNORED_COLUMNS = {
    "", "#", "no", "index", "row", "unnamed:0", "note", "notes", "comment", "comments",
    "remarks", "date", "timestamp", "duration", "length", "seconds", "samplerate", "samplingrate",
    "numsamples", "wavfilesize", "audiosamplingrate", *HEADER_ALIASES["audio"],
    *HEADER_ALIASES["text"],
} - {"recording", "reference"}  # fmt: skip
CLOCK_TIME_PATTERN = r"^(?:(\d+):|(?=.*\.))(\d\d?):([0-5]\d(?:\.\d+)?)$"


def build_manifest(rows: pd.DataFrame, annotate: bool = False) -> tuple[Manifest, list[str]]:
    """Return the manifest of the valid `rows`, and every validation error.

    `rows` has one row of strings per utterance, indexed by source location (file and row).
    Columns other than `UTTERANCE_COLUMNS` are candidate speaker attributes. With `annotate`, they
    are also kept per utterance.
    """
    cells = rows.reindex(columns=UTTERANCE_COLUMNS).astype("str").fillna("").rename_axis("source")
    start, end = parse_seconds(cells.start, cells.end)
    utterances = cells.assign(start=start.mask(cells.start == "", 0.0), end=end)
    error_masks = {
        "no speaker is given": cells.speaker == "",
        "no audio is given": cells.audio == "",
        "start and end must be seconds, such as 12.5, not {0.start!r} and {0.end!r}": (
            ((cells.start != "") & ~np.isfinite(start)) | ((cells.end != "") & ~np.isfinite(end))
        ),
        "start must be at least 0, and before end": (start < 0) | (utterances.start >= end),
    }
    errors = [
        f"{row.Index}: {error.format(row)}"
        for error, mask in error_masks.items()
        for row in cells[mask].itertuples()
    ]
    others = rows.drop(columns=UTTERANCE_COLUMNS, errors="ignore").astype("str").fillna("")
    utterances["position"] = range(len(rows))
    utterances = utterances[~np.any(list(error_masks.values()), axis=0)].reset_index()
    for key in (["utterance"], ["audio", "start", "end"]):
        if (is_duplicate := _find_repeated_rows(utterances, key)).any():
            first_sources = utterances.groupby(key, dropna=False).source.transform("first")
            duplicates = utterances.assign(value=utterances[key[0]], first_source=first_sources)
            errors += [
                f"{row.source}: {row.value!r} is repeated from {row.first_source}; remove one"
                for row in duplicates[is_duplicate].itertuples()
            ]
            utterances = utterances[~is_duplicate].reset_index(drop=True)
    has_speaker = (cells.speaker != "").to_numpy()
    names = [name for name in others if not is_transcript_column(others[name], cells.text)]
    speakers, conflicts = build_speaker_table(cells.speaker[has_speaker], rows[names][has_speaker])
    others = others.iloc[utterances.position].reset_index(drop=True)
    utterances, annotations = utterances[[*UTTERANCE_COLUMNS, "source"]], None
    if "duration" in others:  # `check_recordings` compares it with the length of the file
        durations = parse_seconds(others.pop("duration"))[0]
        utterances = utterances.assign(duration=durations.where(durations > 0))
    if annotate and len(others.columns):
        annotations = utterances[["utterance"]].join(others)
    return Manifest(utterances, speakers, annotations=annotations), conflicts + errors


def _find_repeated_rows(utterances: pd.DataFrame, key: list[str]) -> pd.Series:
    """Return which rows repeat `key`. On separate channels, two speakers may share a span."""
    is_repeated = utterances.duplicated(key)
    if "audio" in key and is_repeated.any():
        is_other_speaker = is_repeated & ~utterances.duplicated([*key, "speaker"])
        paths = utterances.audio[is_other_speaker].unique()
        multichannel = [
            path for path in paths if "#channel=" not in path and count_channels(path) > 1
        ]
        is_repeated &= ~(is_other_speaker & utterances.audio.isin(multichannel))
    return is_repeated


def build_speaker_table(ids: pd.Series, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return one row of attributes per speaker in `ids`, and an error per demographic conflict.

    Both arguments are indexed by source location. A non-demographic column that varies within a
    speaker describes the utterance, and is omitted.
    """
    speakers = pd.DataFrame({"speaker": ids.unique()}, dtype="str")
    errors = []
    for name in rows.columns.drop(UTTERANCE_COLUMNS, errors="ignore"):
        if normalize_label(name.partition("(")[0]) in IGNORED_COLUMNS:
            continue
        labels = pd.DataFrame({"speaker": ids, "label": normalize_labels(rows[name])})
        labels = labels.dropna().drop_duplicates()
        if normalize_label(name) in COLUMN_SYNONYMS["age"]:
            labels = _drop_invalid_ages(labels)
        conflicts = labels[labels.speaker.duplicated(keep=False)]
        if normalize_label(name) in DEMOGRAPHIC_COLUMNS:
            errors += [f"{text}; use one value" for text in _format_conflicts(conflicts, name)]
        elif len(conflicts):
            example = _format_conflicts(conflicts, name)[0]
            logger.warning("Not grouping speakers by %r, since %s.", name, example)
            continue
        first_labels = labels.drop_duplicates("speaker").set_index("speaker").label
        speakers[name] = speakers.speaker.map(first_labels).astype("str")
    return speakers, errors


def _drop_invalid_ages(labels: pd.DataFrame) -> pd.DataFrame:
    """Log and remove codes for a missing value, birth years and text among numeric ages."""
    if (is_invalid := find_invalid_ages(labels.label)).any():
        logger.warning(
            "These ages are read as unknown. An age is a number of years above 0 and up to %d:\n%s",
            MAX_AGE,
            format_error_list([f"{row}: {age!r}" for row, age in labels.label[is_invalid].items()]),
        )
    return labels[~is_invalid.to_numpy()]


def _format_conflicts(conflicts: pd.DataFrame, column: str) -> list[str]:
    """Return one message per speaker, with up to three conflicting labels and their sources."""
    labels: dict[str, list[str]] = {}
    for source, speaker, label in conflicts.groupby("speaker").head(3).itertuples():
        labels.setdefault(speaker, []).append(f"{label!r} ({source})")
    return [f"speaker {key!r} has {column} {' and '.join(labels[key])}" for key in labels]


def parse_seconds(*columns: pd.Series) -> list[pd.Series]:
    """Parse times. A comma is a decimal mark unless periods occur too, making 1,234 ambiguous."""
    if not any(column.str.contains(".", regex=False).any() for column in columns):
        columns = tuple(column.str.replace(",", ".") for column in columns)
    return list(map(_parse_times, columns))


def _parse_times(column: pd.Series) -> pd.Series:
    """Parse seconds, or a clock time such as 00:01:02.5 or 01:02.5 that has only one reading."""
    seconds = pd.Series(np.nan, column.index)
    seconds[column != ""] = pd.to_numeric(column[column != ""], errors="coerce")
    if (is_other := seconds.isna() & (column != "")).any():
        texts = column[is_other].str.normalize("NFKC")
        fields = texts.str.extract(CLOCK_TIME_PATTERN).astype("float64")
        clock_seconds = fields[0].fillna(0) * 3600 + fields[1] * 60 + fields[2]
        seconds[is_other] = pd.to_numeric(texts, errors="coerce").fillna(clock_seconds.round(9))
    return seconds
