"""CMU ARCTIC: one directory per speaker, each with its own list of prompts."""

import re
from pathlib import Path

import pandas as pd

from phonoprobe.errors import UserError
from phonoprobe.io.text_files import list_subdirectories, read_lines, walk_recordings

PROMPTS_PATH = "etc/txt.done.data"
PROMPT_PATTERN = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')
DIRECTORY_PATTERN = re.compile(r"cmu_us_(\w+)_arctic")
# The corpus has no labels. Published descriptions of the accents of fem and rxr disagree.
GENDERS = {
    "female": "axb clb eey ljm lnh slp slt",
    "male": "aew ahw aup awb bdl fem gka jmk ksp rms rxr",
}
ACCENTS = {
    "us": "aew bdl clb eey ljm lnh rms slt",
    "canadian": "jmk",
    "scottish": "awb",
    "indian": "aup axb gka ksp slp",
    "german": "ahw",
}


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` is or contains a speaker directory."""
    return bool(_find_speaker_directories(directory))


def read_utterances(root: Path) -> pd.DataFrame:
    """Read the prompts whose recording exists. The release lacks a few recordings."""
    rows = {}
    for speaker, directory in _find_speaker_directories(root):
        wav_paths = {path.stem: str(path) for path in walk_recordings(directory / "wav")}
        for source, line in read_lines(directory / PROMPTS_PATH, root):
            if not (prompt := PROMPT_PATTERN.fullmatch(line)):
                raise UserError(f'{root}/{source} is not a prompt. Expected: ( name "Text." )')
            if prompt[1] in wav_paths:
                rows[source] = {
                    "utterance": f"{speaker}-{prompt[1]}",
                    "speaker": speaker,
                    "audio": wav_paths[prompt[1]],
                    "text": prompt[2].replace('\\"', '"'),
                    "gender": _find_group(speaker, GENDERS),
                    "accent": _find_group(speaker, ACCENTS),
                }
    return pd.DataFrame.from_dict(rows, orient="index")


def _find_speaker_directories(root: Path) -> list[tuple[str, Path]]:
    paths = [path for path in (root, *list_subdirectories(root)) if (path / PROMPTS_PATH).is_file()]
    parse_name = DIRECTORY_PATTERN.fullmatch
    matches = [parse_name(path.name) or parse_name(path.resolve().name) for path in paths]
    return [(match[1], path) for match, path in zip(matches, paths, strict=True) if match]


def _find_group(speaker: str, groups: dict[str, str]) -> str:
    return next((group for group, codes in groups.items() if speaker in codes.split()), "")
