"""The Speech Accent Archive: one reading of one passage by each speaker."""

from pathlib import Path

import pandas as pd

from phonoprobe.errors import UserError
from phonoprobe.io import text_files

TABLE_NAME = "speakers_all.csv"
PASSAGE_NAME = "reading-passage.txt"
REQUIRED_COLUMNS = ("filename", "sex", "age", "native_language", "country")


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains the speaker table."""
    return (directory / TABLE_NAME).is_file()


def read_utterances(root: Path) -> pd.DataFrame:
    """Read the speakers whose recording exists, except synthesized voices."""
    if not (root / PASSAGE_NAME).is_file():
        raise UserError(
            f"{root / PASSAGE_NAME} is missing. It has the text that every speaker of the Speech"
            f" Accent Archive reads. Copy it from the release, where it is next to {TABLE_NAME}."
        )
    table = text_files.read_table_by_source(root / TABLE_NAME, REQUIRED_COLUMNS)
    if "file_missing?" in table:  # a row with a missing file can duplicate another's filename
        is_duplicate = table.filename.duplicated(keep=False)
        table = table[~(is_duplicate & (table["file_missing?"].str.upper() == "TRUE"))]
    paths = text_files.walk_recordings(root)
    audio_paths = {text_files.normalize_file_name(path.stem): str(path) for path in paths}
    rows = pd.DataFrame({
        "utterance": table.filename,
        "speaker": table.filename,
        "audio": table.filename.map(text_files.normalize_file_name).map(audio_paths),
        "text": text_files.read_transcript(root / PASSAGE_NAME),
        "gender": table.sex.replace("famale", "female"),
        "age": table.age,
        "first_language": table.native_language,
        "country": table.country,
    })  # fmt: skip
    return rows[rows.audio.notna() & (rows.first_language != "synthesized")]
