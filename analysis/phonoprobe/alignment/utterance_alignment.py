"""Shared aligner types: the audio input, the result per utterance, and its tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.audio import Waveform
from phonoprobe.corpora.manifest import build_dropped_table
from phonoprobe.io.tables import Tables
from phonoprobe.text import tokenize_transcript

Pcm = NDArray[np.int16]

PCM_PEAK = 30_000
PHONE_DTYPES = {
    "utterance": "str", "phone": "str", "word": "str", "word_index": "int64",
    "start": "float64", "end": "float64",
}  # fmt: skip
# Reasons in `dropped`. Only the first shows that the transcript is unusable as a reference.
TRANSCRIPT_MISMATCH = "transcript does not match the audio"
ALIGNMENT_FAILURE = "alignment failed"


class Phone(NamedTuple):
    """One phone of the utterance's word at `word_index`. Times are seconds into the recording."""

    phone: str
    word: str
    word_index: int
    start: float
    end: float


@dataclass(frozen=True)
class UtteranceAlignment:
    """An utterance's phones and its words without any. `failure` applies if `phones` is empty.

    `is_transcript_verified` is set by the built-in aligner if the transcript fits well.
    """

    phones: list[Phone] = field(default_factory=list)
    unknown_words: list[str] = field(default_factory=list)
    failure: str = "no word could be aligned"
    is_transcript_verified: bool = False


def convert_to_pcm(waveform: Waveform) -> Pcm:
    """Scale to 16-bit samples that peak at `PCM_PEAK`: quiet audio keeps its detail, none clips."""
    peak = max(float(np.abs(waveform).max(initial=0)), 1e-9)
    return (waveform * (PCM_PEAK / peak)).astype(np.int16)


def build_phone_tables(
    utterances: pd.DataFrame, alignments: Iterable[UtteranceAlignment]
) -> Tables:
    """Return the tables `phones` and `dropped`. Every utterance appears in at least one."""
    phones, dropped = [], []
    for row, alignment in zip(utterances.itertuples(), alignments, strict=True):
        key, location = (row.utterance, row.speaker), f"{row.textgrid or row.audio} ({row.source})"
        if not alignment.phones:
            word_count = len(alignment.unknown_words or tokenize_transcript(row.text))
            dropped.append((*key, "", word_count, alignment.failure, location))
            continue
        phones += [(row.utterance, *phone) for phone in alignment.phones]
        dropped += [(*key, word, 1, "unknown word", location) for word in alignment.unknown_words]
    return {
        "phones": pd.DataFrame(phones, columns=list(PHONE_DTYPES)).astype(PHONE_DTYPES),
        "dropped": build_dropped_table(dropped),
    }
