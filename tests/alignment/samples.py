"""Synthetic speech, TextGrids and utterance tables for the alignment tests."""

import subprocess
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from praatio import textgrid

from phonoprobe.alignment.aligner_settings import AlignmentSettings, MfaModels
from phonoprobe.alignment.corpus_alignment import align_utterances
from phonoprobe.alignment.phone_sets import normalize_phone_label
from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.corpora.manifest import DropLimitSettings

SENTENCES = [
    "she took the big red book to school",
    "we like to sit by the fish in the park",
    "his mother made six green cakes last week",
    "the black dog keeps running after the sheep",
]
WORDS = [(0.1, 0.5, "this"), (0.6, 0.9, "ship")]
PHONES = [
    (0.1, 0.2, "DH"), (0.2, 0.4, "IH1"), (0.4, 0.5, "S"),
    (0.6, 0.7, "SH"), (0.7, 0.8, "IH1"), (0.8, 0.9, "P"),
]  # fmt: skip
IPA = ["ð", "ɪ", "s", "ʃ", "ɪ", "pʰ"]
SETTINGS = AlignmentSettings(
    transcriber="openai/whisper-tiny",
    mfa=MfaModels(acoustic="english_us_arpa", dictionary="english_us_arpa"),
    mfa_by_corpus={},
)


@cache
def synthesize_text(text):
    """Return Flite's waveform of `text`, and the start, end and name of each phone."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "speech.wav")
        command = ["flite", "-voice", "rms", "-psdur", "-t", text, "-o", path]
        timings = [item.split(":") for item in subprocess.check_output(command, text=True).split()]
        spans = pairwise([0.0, *(float(end) for _, end in timings)])
        phones = [(*span, name) for span, (name, _) in zip(spans, timings, strict=True)]
        return read_audio(path), phones


def compute_phone_agreement(actual, expected):
    """Return the fraction of ARPAbet phones whose midpoint is in the same `expected` phone."""
    spans = [(start, end, normalize_phone_label(p, "ARPAbet")) for start, end, p in expected]
    return np.mean([
        any(start <= (p.start + p.end) / 2 <= end and name == label for start, end, name in spans)
        for p in actual
        if (label := normalize_phone_label(p.phone, "ARPAbet"))
    ])  # fmt: skip


def relabel_phones(labels):
    return [(start, end, label) for (start, end, _), label in zip(PHONES, labels, strict=True)]


def write_textgrid(path, tiers=None, file_format="long_textgrid"):
    """Write a TextGrid and return its path. `tiers` maps tier names to intervals."""
    tiers = tiers or {"words": WORDS, "phones": PHONES}
    end = max([1.0, *(entry[1] for entries in tiers.values() for entry in entries)])
    grid = textgrid.Textgrid()
    for name, entries in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, end))
    grid.save(str(path), file_format, includeBlankSpaces=True)
    return str(path)


def create_utterances(directory, *rows):
    """Return an utterance table. `waveform` defaults to the synthesized `text`, or to noise."""
    records = []
    for index, row in enumerate(map(dict, rows)):
        waveform = row.pop("waveform", None)
        if waveform is None:
            noise = np.random.default_rng(0).normal(0, 0.01, SAMPLE_RATE)
            waveform = synthesize_text(row["text"])[0] if row.get("text") else noise
        audio = directory / f"recording {index}.wav"
        soundfile.write(audio, waveform, SAMPLE_RATE)
        defaults = {
            "utterance": f"u{9 - index}", "speaker": "ann", "audio": str(audio), "start": 0.0,
            "end": len(waveform) / SAMPLE_RATE, "text": "", "textgrid": "",
            "source": f"table.csv, row {index + 2}",
        }  # fmt: skip
        records.append(defaults | row)
    return pd.DataFrame(records)


def run_alignment(utterances, directory, aligner="pocketsphinx", max_share=1.0, **overrides):
    settings = SETTINGS.model_copy(update=overrides)
    drop_limit = DropLimitSettings(max_share=max_share)
    return align_utterances(utterances, aligner, settings, drop_limit, directory / "align")
