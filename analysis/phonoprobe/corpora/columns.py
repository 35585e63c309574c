"""The usual column names of a corpus table, and the user's mapping of other names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from phonoprobe.corpora.labels import normalize_label
from phonoprobe.errors import UserError
from phonoprobe.io.table_files import read_column_names, read_table
from phonoprobe.io.text_files import normalize_header

ColumnNames = Mapping[str, str]  # standard name -> the table's header

# The normalized headers that are accepted for each standard column, in order of preference.
HEADER_ALIASES = {
    "audio": (
        "audio", "audiofilepath", "audiopath", "audiofile", "audiofilename", "filename", "filepath",
        "wav", "wavpath", "wavfile", "wavfilename", "path", "file", "soundfile", "recording",
    ),
    "speaker": (
        "speaker", "speakerid", "spk", "spkid", "spkr", "clientid", "participant", "participantid",
        "subjectid", "talker", "talkerid", "userid", "speakername", "subject",
    ),
    "text": (
        "text", "transcript", "transcription", "sentence", "normalizedtext", "textnormalized",
        "rawtext", "rawtranscription", "transcripttext", "wrd", "groundtruth", "reference",
    ),
    "utterance": ("utterance", "utteranceid", "uttid", "id"),
    "textgrid": ("textgrid", "textgridpath", "textgridfile"),
    "start": ("start", "starttime", "start(s)", "begin", "begintime", "offset"),
    "end": ("end", "endtime", "end(s)", "stoptime"),
    "duration": ("duration", "duration(s)"),
    "channel": ("channel",),
}  # fmt: skip
TEXT_HEADER_PATTERN = re.compile(
    r"(pred(iction)?|hyp(othesis)?)s?([\W_].*)?|(.*[\W_])?(text|transcript(ion)?|hyp(othesis)?)"
)
MIN_SHARED_WORD_FRACTION = 0.3
MAX_COMPARED_ROWS = 200


def validate_column_names(columns: object) -> dict[str, str]:
    """Return `columns` with normalized names. Raise `UserError` unless it maps names to headers."""
    if not isinstance(columns, Mapping):
        raise UserError(f"columns must map standard names to headers, not {columns!r}.")
    for name, header in columns.items():
        if not all(isinstance(text, str) and text.strip() for text in (name, header)):
            raise UserError(
                f"--column {name}={header} is invalid. Write NAME=HEADER, such as speaker=talker."
            )
    names, headers = normalize_header(list(columns)), normalize_header(list(columns.values()))
    return dict(zip(names, headers, strict=True))


def match_headers(headers: Iterable[str], columns: ColumnNames) -> dict[str, str]:
    """Map each standard name, and each name in `columns`, to its header if there is one."""
    available = {normalize_label(header): header for header in reversed(list(headers))}
    requested = {name: normalize_label(header) for name, header in columns.items()}
    matches = {name: available[key] for name, key in requested.items() if key in available}
    for name, aliases in HEADER_ALIASES.items():
        keys = [key for key in aliases if key in available and key not in requested.values()]
        if keys and name not in matches:
            matches[name] = available[keys[0]]
    for start, end in ("onset", "offset"), ("start", "stop"):  # these are times only as a pair
        if {start, end} <= available.keys() and "end" not in matches and "start" not in columns:
            matches |= {"start": available[start], "end": available[end]}
    return matches


def list_standard_columns(path: Path, columns: ColumnNames) -> set[str]:
    """Return the standard names that the table at `path` has a column for."""
    headers = read_column_names(path, lambda header: _score_header(header, columns))
    return set(match_headers(headers, columns))


def read_standard_table(
    path: Path, required: Sequence[str], columns: ColumnNames
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read the table at `path`. Return it with the result of `match_headers`."""
    rows = read_table(path, lambda header: _score_header(header, columns))
    matches = match_headers(rows.columns, columns)
    headers = set(map(normalize_label, rows.columns))
    for name in columns.keys() & (HEADER_ALIASES if required else ()):
        if normalize_label(columns[name]) not in headers:
            matches.pop(name, None)
            required = [*required, name]
    if missing := [name for name in dict.fromkeys(required) if name not in matches]:
        raise UserError(
            f"{path} has no column {', '.join(missing)}. Its columns are"
            f" {', '.join(rows.columns)[:500] or 'none'}. Add what is missing, or map a column with"
            f" --column {missing[0]}=HEADER."
        )
    return rows, matches


def rename_columns(rows: pd.DataFrame, matches: Mapping[str, str]) -> pd.DataFrame:
    """Return `rows` with each header in `matches` replaced by its standard name."""
    others = rows.drop(columns=[*matches, *matches.values()], errors="ignore")
    return others.assign(**{name: rows[header] for name, header in matches.items()})


def is_transcript_column(values: pd.Series, texts: pd.Series) -> bool:
    """Return whether `values` are other transcripts, such as a recognizer's, by name or content."""
    if TEXT_HEADER_PATTERN.fullmatch(str(values.name)):
        return True
    shared_count = word_count = 0
    for pair in zip(values[:MAX_COMPARED_ROWS], texts[:MAX_COMPARED_ROWS], strict=True):
        words, text_words = (set(re.findall(r"\w+", text.casefold())) for text in pair)
        if len(text_words) > 3:  # a shorter text can equal a label
            shared_count += len(words & text_words)
            word_count += len(text_words)
    return shared_count > MIN_SHARED_WORD_FRACTION * word_count


def find_sentence_columns(rows: pd.DataFrame) -> list[str]:
    """Return the columns, other than paths, whose values mostly have at least four words."""
    sample = rows[:MAX_COMPARED_ROWS].drop(columns=["audio", "textgrid"], errors="ignore")
    return [name for name in sample if (sample[name].str.count(r"\S+") > 3).mean() > 0.5]


def _score_header(header: Sequence[str], columns: ColumnNames) -> int:
    return len(match_headers(header, columns))
