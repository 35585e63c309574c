"""The Speak & Improve Corpus 2025: learners' answers, with no demographic labels."""

import re
from collections import Counter
from pathlib import Path

import pandas as pd

from phonoprobe.errors import UserError
from phonoprobe.io.text_files import read_lines, walk_recordings

# The other transcripts are edited to be fluent or grammatical, so they do not match the audio.
TRANSCRIPTS_GLOB = "reference-materials/stms/[!.]*-asr.stm"
# Recording, channel, speaker, start, end, <tags>, words.
STM_ROW_PATTERN = re.compile(r"(\S+)\s+\S+\s+(\S+)\s+(\S+)\s+(\S+)(?:\s+<[^>]*>)?\s*(.*)")
UNSCORED_MARKER = "IGNORE_TIME_SEGMENT_IN_SCORING"


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains the verbatim transcripts."""
    return any(directory.glob(TRANSCRIPTS_GLOB))


def read_utterances(root: Path) -> pd.DataFrame:
    """Read the transcribed phrases whose audio exists. Each submission is one speaker."""
    audio_paths = {path.stem: str(path) for path in walk_recordings(root)}
    rows = {}
    visited: set[str] = set()  # dev-subset duplicates part of dev
    for path in sorted(root.glob(TRANSCRIPTS_GLOB)):
        phrase_counts: Counter[str] = Counter()
        for source, line in read_lines(path, root):
            if line.startswith(";;"):
                continue
            if not (match := STM_ROW_PATTERN.fullmatch(line)):
                raise UserError(f"{root}/{source} is not a row of an STM file. Unpack it again.")
            name, speaker, start, end, text = match.groups()
            phrase_counts[name] += 1
            if name in audio_paths and name not in visited and text and UNSCORED_MARKER not in text:
                rows[source] = {
                    "utterance": f"{name}-{phrase_counts[name]:02}",
                    "speaker": speaker,
                    "audio": audio_paths[name],
                    "start": start,
                    "end": end,
                    "text": _remove_markup(text),
                }
        visited.update(phrase_counts)
    return pd.DataFrame.from_dict(rows, orient="index")


def _remove_markup(text: str) -> str:
    """Replace a hesitation tag with "uh", and remove the parentheses of a fragment like (wor-)."""
    return re.sub(r"[()]", "", text.replace("(%hesitation%)", "uh"))
