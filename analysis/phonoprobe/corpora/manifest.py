"""The manifest: the layout-independent tables that describe a corpus."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from phonoprobe.audio import parse_reference
from phonoprobe.config.params import Settings
from phonoprobe.errors import UserError, format_error_list
from phonoprobe.io.tables import TableSet

# The optional columns of `utterances`, and their values when a reader omits them.
OPTIONAL_COLUMN_DEFAULTS = {"start": 0.0, "end": float("nan"), "text": "", "textgrid": ""}
# Dropping a copy loses no speech, so it does not count toward `loss.max_share`.
REPEATED_AUDIO_REASON = "a copy of another utterance of its speaker"
DROPPED_COLUMN_TYPES = {
    "utterance": "str", "speaker": "str", "word": "str", "words": "int64", "reason": "str",
    "detail": "str",
}  # fmt: skip


def build_dropped_table(rows: list[tuple[str, str, str, int, str, str]]) -> pd.DataFrame:
    """Build a `dropped` table. A row is one `word` or, if that is empty, a whole utterance."""
    return pd.DataFrame(rows, columns=list(DROPPED_COLUMN_TYPES)).astype(DROPPED_COLUMN_TYPES)


@dataclass(frozen=True)
class Manifest(TableSet):
    """A corpus.

    Attributes:
        utterances: `utterance`, `speaker`, `audio`, `start`, `end`, `text`, `textgrid` and
            `source` (the file and row, for error messages). `check_recordings` fills `end` and
            adds `rate`, `checksum` and `textgrid_checksum`, so editing a file changes the manifest.
            `audio` is a reference for `read_audio`: a path, with any channel or Parquet row.
        speakers: `speaker` and any attribute columns, as strings. An unknown value is null.
        dropped: The unusable utterances, each with its `reason` and its count of `words`.
        annotations: `utterance` and a table's other columns, such as a recognizer's transcripts,
            with case-folded headers and unchanged strings. It includes the dropped utterances.
            None if there are no such columns.
    """

    utterances: pd.DataFrame
    speakers: pd.DataFrame
    dropped: pd.DataFrame = field(default_factory=lambda: build_dropped_table([]))
    annotations: pd.DataFrame | None = None

    def list_files(self) -> list[Path]:
        """Return the sorted paths of the audio files and TextGrids that the utterances name."""
        paths = {parse_reference(reference).path for reference in self.utterances.audio.tolist()}
        paths.update(*map(list_alignment_files, set(self.utterances.textgrid)))
        return list(map(Path, sorted(paths - {""})))


def list_alignment_files(path: str) -> list[str]:
    """Return `path`, and the .wrd file that is read with it if it is a TIMIT .phn file."""
    word_paths = [path[:-3] + suffix for suffix in ("wrd", "WRD") if path.lower().endswith(".phn")]
    return [path, *(word_path for word_path in word_paths if Path(word_path).is_file())]


class DropLimitSettings(Settings):
    """`loss` in params.yaml: `max_share` is the largest fraction of utterances to drop."""

    max_share: float


def format_dropped_rows(dropped: pd.DataFrame) -> str:
    """Format the location and reason of each row of `dropped` as an indented list."""
    return format_error_list([f"{row.detail}: {row.reason}" for row in dropped.itertuples()])


def check_drop_fraction(
    dropped: pd.DataFrame, utterance_count: int, drop_limit: DropLimitSettings, hint: str
) -> None:
    """Raise `UserError` if `dropped` has every utterance, or more than one and over the limit."""
    utterances = dropped[(dropped.word == "") & (dropped.reason != REPEATED_AUDIO_REASON)]
    max_count = max(1, drop_limit.max_share * utterance_count)
    if len(utterances) == utterance_count or len(utterances) > max_count:
        raise UserError(
            f"{len(utterances)} of {utterance_count} utterances are unusable, more than"
            f" loss.max_share ({drop_limit.max_share:.0%}) allows. {hint}\n"
            + format_dropped_rows(utterances)
        )
