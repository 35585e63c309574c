"""Forced alignment with the English model and dictionary in PocketSphinx's wheel."""

import re

import numpy as np
import pandas as pd
from anyascii import anyascii

from phonoprobe.alignment.pronunciations import get_pronunciations
from phonoprobe.alignment.sphinx_features import FRAMES_PER_SECOND, HOP_LENGTH, compute_features
from phonoprobe.alignment.utterance_alignment import (
    ALIGNMENT_FAILURE,
    Pcm,
    Phone,
    UtteranceAlignment,
    build_phone_tables,
    convert_to_pcm,
)
from phonoprobe.alignment.viterbi import AlignedPhone, align_pronunciations
from phonoprobe.audio import Waveform, read_audio
from phonoprobe.io.tables import Tables
from phonoprobe.text import NUMBER_NAMES, is_annotation, strip_accents, tokenize_transcript

# Limits of a good fit. They pass few wrong transcripts, and Whisper checks every other one.
MAX_PHONE_COST = 5.4  # in nats per frame below the best context-independent state
PHONE_COST_MARGIN = 4.0  # over the root of the phone count, because the mean of few is noisy
MAX_UNALIGNED_SPEECH_FRACTION = 0.35
MAX_UNKNOWN_WORD_FRACTION = 0.3
MIN_PHONE_COUNT = 6
SPEECH_RANGE_DECIBELS = 15  # frames this close to the 95th percentile of energy count as speech
NOISE_PHONE = "+SPN+"
GRAPHEME_PHONES = {
    "ch": "CH", "ck": "K", "ng": "NG", "ph": "F", "sh": "SH", "th": "TH", "zh": "ZH",
    "ai": "EY", "ay": "EY", "ea": "IY", "ee": "IY", "oo": "UW", "ou": "AW", "er": "ER",
    "a": "AH", "b": "B", "c": "K", "d": "D", "e": "EH", "f": "F", "g": "G", "h": "HH", "i": "IH",
    "j": "JH", "k": "K", "l": "L", "m": "M", "n": "N", "o": "OW", "p": "P", "q": "K", "r": "R",
    "s": "S", "t": "T", "u": "AH", "v": "V", "w": "W", "x": "S", "y": "IY", "z": "Z",
}  # fmt: skip
SYMBOL_NAMES = {str(n): NUMBER_NAMES[n] for n in range(10)} | {"%": "percent", "$": "dolars"}


def align_batch(utterances: pd.DataFrame) -> Tables:
    """Return the tables `phones` and `dropped`, and `suspects`: the IDs without a good fit."""
    alignments = [
        align_waveform(read_audio(row.audio, row.start, row.end), row.text, row.start)
        for row in utterances.itertuples()
    ]
    is_suspect = np.array(
        [not alignment.is_transcript_verified for alignment in alignments], dtype=bool
    )
    suspects = utterances.loc[is_suspect, ["utterance"]]
    return build_phone_tables(utterances, alignments) | {"suspects": suspects}


def align_waveform(waveform: Waveform, text: str, offset: float = 0.0) -> UtteranceAlignment:
    """Align `text` with `waveform`, which starts `offset` seconds into its recording."""
    pcm, words = convert_to_pcm(waveform), tokenize_transcript(text)
    pronunciations = [
        [] if is_annotation(word) else get_pronunciations(strip_accents(word)) for word in words
    ]
    entries = list(zip(words, pronunciations, strict=True))
    unknown_words = [word for word, known in entries if not known]
    aligned = align_pronunciations(
        compute_features(pcm), [known or [guess_pronunciation(word)] for word, known in entries]
    )
    if not aligned:
        return UtteranceAlignment(failure=ALIGNMENT_FAILURE)
    phones = [
        Phone(name, words[index], index, *(offset + frame / FRAMES_PER_SECOND for frame in span))
        for name, index, *span, _ in aligned
        if pronunciations[index]
    ]
    is_mostly_known = len(unknown_words) <= MAX_UNKNOWN_WORD_FRACTION * len(words)
    is_verified = is_mostly_known and _is_transcript_verified(aligned, pcm)
    return UtteranceAlignment(phones, unknown_words, is_transcript_verified=is_verified)


def guess_pronunciation(word: str) -> list[str]:
    """Approximate an unknown word's phones, so that its neighbours align. They are no targets."""
    if is_annotation(word):
        return [NOISE_PHONE]
    letters = "".join(SYMBOL_NAMES.get(symbol, symbol) for symbol in anyascii(word).lower())
    graphemes = re.findall("|".join(GRAPHEME_PHONES), re.sub(r"([^aeiou])\1", r"\1", letters))
    return [GRAPHEME_PHONES[grapheme] for grapheme in graphemes] or [NOISE_PHONE]


def _is_transcript_verified(phones: list[AlignedPhone], pcm: Pcm) -> bool:
    """Return whether `phones` have a low mean cost, and cover most of the speech in `pcm`."""
    max_cost = MAX_PHONE_COST - PHONE_COST_MARGIN / np.sqrt(len(phones))
    if len(phones) < MIN_PHONE_COUNT or np.mean([phone.cost for phone in phones]) > max_cost:
        return False
    frames = pcm[: len(pcm) // HOP_LENGTH * HOP_LENGTH].reshape(-1, HOP_LENGTH)
    decibels = 10 * np.log10(np.square(frames, dtype=np.float32).mean(axis=1) + 1)
    is_speech = decibels > np.percentile(decibels, 95) - SPEECH_RANGE_DECIBELS
    aligned_count = sum(is_speech[phone.start : phone.end].sum() for phone in phones)
    return bool(aligned_count >= (1 - MAX_UNALIGNED_SPEECH_FRACTION) * is_speech.sum())
