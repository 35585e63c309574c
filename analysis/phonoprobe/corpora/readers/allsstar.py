"""ALLSSTAR: one recording per talker and task, with the labels in its file name."""

import re
from pathlib import Path

import pandas as pd

from phonoprobe.io.text_files import normalize_file_name, walk_files, walk_recordings
from phonoprobe.io.textgrid import extract_transcript, has_phone_tier, read_tiers_or_empty

FILE_NAME_PATTERN = re.compile(r"ALL_(\d+)_([MF])_([A-Z]{3})_([A-Z]{3})_\w+")
LANGUAGES = {
    "CCT": "cantonese", "CMN": "mandarin", "CSP": "singapore mandarin", "CTW": "taiwan mandarin",
    "ENG": "english", "FAR": "farsi", "FRA": "french", "GER": "german", "GIS": "gishu",
    "GRE": "greek", "GUJ": "gujarati", "HEB": "hebrew", "HIN": "hindi", "IND": "indonesian",
    "JPN": "japanese", "KOR": "korean", "PBR": "portuguese", "RUN": "nkore", "RUS": "russian",
    "SHS": "heritage spanish", "SPA": "spanish", "TUR": "turkish", "VIE": "vietnamese",
}  # fmt: skip


def matches_layout(directory: Path) -> bool:
    """Return whether the first recording under `directory` has an ALLSSTAR file name."""
    first_path = next(walk_recordings(directory), None)
    return bool(first_path and FILE_NAME_PATTERN.fullmatch(first_path.stem))


def read_utterances(root: Path) -> pd.DataFrame:
    """Read the English recordings, split at the intervals of their `utt` tier if there is one."""
    textgrids = {normalize_file_name(path.stem): path for path in walk_files(root, (".textgrid",))}
    rows = {}
    for audio in walk_recordings(root):
        if not (match := FILE_NAME_PATTERN.fullmatch(audio.stem)) or match[4] != "ENG":
            continue
        textgrid = textgrids.get(normalize_file_name(audio.stem))
        tiers = read_tiers_or_empty(textgrid) if textgrid else {}
        source = audio.relative_to(root).as_posix()
        is_aligned = textgrid and (has_phone_tier(tiers) or not tiers)
        recording = {
            "speaker": match[1],
            "audio": str(audio),
            "textgrid": str(textgrid) if is_aligned else "",
            "gender": match[2],
            "first_language": LANGUAGES.get(match[3], match[3]),
        }
        if not tiers.get("utt"):
            rows[source] = recording | {"utterance": audio.stem, "text": extract_transcript(tiers)}
        for number, (start, end, text) in enumerate(tiers.get("utt", []), 1):
            rows[f"{source}, sentence {number}"] = recording | {
                "utterance": f"{audio.stem}-{number:03}",
                "start": str(start),
                "end": str(end),
                "text": text,
            }
    return pd.DataFrame.from_dict(rows, orient="index")
