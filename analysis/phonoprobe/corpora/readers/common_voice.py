"""Mozilla Common Voice, with the columns of any release."""

import csv
from pathlib import Path

import pandas as pd

from phonoprobe.corpora.labels import normalize_labels
from phonoprobe.errors import UserError

TABLE_NAME = "validated.tsv"
COLUMN_NAMES = {
    "client_id": "speaker", "path": "audio", "sentence": "text", "gender": "gender", "age": "age",
    "accent": "accent", "accents": "accent",
}  # fmt: skip
# The codes of releases 1 to 7, and the descriptions that replaced them.
ACCENTS = {
    "us": "United States English",
    "england": "England English",
    "australia": "Australian English",
    "canada": "Canadian English",
    "ireland": "Irish English",
    "malaysia": "Malaysian English",
    "newzealand": "New Zealand English",
    "scotland": "Scottish English",
    "singapore": "Singaporean English",
    "wales": "Welsh English",
    "hongkong": "Hong Kong English",
    "philippines": "Filipino",
    "indian": "India and South Asia (India, Pakistan, Sri Lanka)",
    "african": "Southern African (South Africa, Zimbabwe, Namibia)",
    "southatlandtic": "South Atlantic (Falkland Islands, Saint Helena)",
    "bermuda": "West Indies and Bermuda (Bahamas, Bermuda, Jamaica, Trinidad)",
}


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` is one language of a release."""
    return (directory / TABLE_NAME).is_file() and (directory / "clips").is_dir()


def read_utterances(root: Path) -> pd.DataFrame:
    """Read the validated clips. A label that a contributor changed between clips is null."""
    try:
        rows = pd.read_csv(
            root / TABLE_NAME, sep="\t", quoting=csv.QUOTE_NONE, usecols=COLUMN_NAMES.__contains__,
            dtype="str", na_filter=False, index_col=False, skip_blank_lines=False,
        ).rename(columns=COLUMN_NAMES)[list(dict.fromkeys(COLUMN_NAMES.values()))]  # fmt: skip
    except (ValueError, KeyError) as error:
        raise UserError(
            f"{root / TABLE_NAME} differs from the released format ({error}). Unpack it again."
        ) from None
    rows.index = f"{TABLE_NAME}, row " + (rows.index + 2).astype("str")
    rows = rows[(rows.speaker != "") | (rows.audio != "")]
    rows["accent"] = rows.accent.map(
        {code: ACCENTS.get(code, code) for code in rows.accent.unique()}
    )
    speaker_indices = rows.speaker.factorize()[0]
    for column in ("gender", "age", "accent"):
        labels = normalize_labels(rows[column])
        rows[column] = labels.where(labels.groupby(speaker_indices).transform("nunique") == 1)
    names = rows.audio.where(rows.audio.str.contains(".", regex=False), rows.audio + ".mp3")
    return rows.assign(utterance=names.str.removesuffix(".mp3"), audio=f"{root / 'clips'}/" + names)
