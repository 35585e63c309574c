"""Generate the control corpus: four speaker groups that differ only in a planted effect."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr
from praatio import textgrid
from pydantic import Field

from phonoprobe.audio import SAMPLE_RATE, Waveform, convert_to_samples
from phonoprobe.config.params import Settings
from phonoprobe.corpora.synthetic.synthesis import (
    PAUSE,
    VOICES,
    Voice,
    get_pronunciation,
    synthesize_phones,
)
from phonoprobe.execution.parallel import map_jobs

# Each of 25 phonemes occurs at least 9 times, and little else does, because the audio's duration
# determines the demo's run time. Together the sentences fit in one 30 s Whisper window, whose cost
# does not depend on how much of it is padding.
SENTENCES = (
    "Peter keeps his green teapot beside the kitchen sink",
    "They both knew why Bob drove away so fast",
    "We often make soup with peas and beef",
    "Five men drew a map of the valley",
    "Pam says they never use the back room",
    "The wise old fox knew every cave",
    "Those goats follow the narrow road home in the snow",
    "These boots fit my wife though they feel heavy",
    "Dad always buys fresh bread when we visit",
    "Seven baby foxes woke at noon",
    "Who gave Molly this bag of ripe plums",
    "They may have left my gloves at the zoo",
)
GROUPS = ("reference", "unchanged", "shifted", "scattered")
VOWELS = ("iy", "ey", "eh", "ae", "aa", "ow", "uw")
VOWEL_ROTATION = dict(zip(VOWELS, VOWELS[1:] + VOWELS[:1], strict=True))
NOISE_FLOOR = 1e-3
# Flite's voices speak 8 to 14 phones a second. These factors bring them all to about 14.
DURATION_FACTORS = {"slt": 0.58, "rms": 0.89, "awb": 0.74, "kal16": 1}
TRAINING_GROUP = "training"  # the speakers of the training corpus, who have no planted effect
TRAINING_SHAPE = (4, 4)  # recordings per speaker, and sentences per recording


class ControlSettings(Settings):
    """The `control` section of params.yaml."""

    speakers_per_group: int = Field(gt=0)
    training_speakers: int = Field(gt=1)
    scatter: float = Field(ge=0)
    seed: int = Field(ge=0)


class CanonicalPhone(NamedTuple):
    """A phone of the script, with its word and that word's (sentence index, word index)."""

    phone: str
    word: str = ""
    position: tuple[int, int] | None = None


def generate_control_corpus(
    settings: ControlSettings, output_directory: Path, training: bool = False
) -> None:
    """Write recordings, TextGrids and recordings.csv, in the layout of a user's corpus.

    With `training`, other speakers read the same sentences, a few per recording.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    words = {word for sentence in SENTENCES for word in sentence.lower().split()}
    # In isolation, Flite pronounces "a" as the letter's name.
    lexicon = {word: get_pronunciation(word) for word in words} | {"a": ["ax"]}
    speakers = [(group, index) for group in GROUPS for index in range(settings.speakers_per_group)]
    if training:
        speakers = [(TRAINING_GROUP, index) for index in range(settings.training_speakers)]
    generate_speaker = partial(_generate_speaker, lexicon, settings, output_directory)
    rows_by_speaker = map_jobs(generate_speaker, speakers, "Generating", "processes")
    table = pd.DataFrame([row for rows in rows_by_speaker for row in rows])
    table.to_csv(output_directory / "recordings.csv", index=False, lineterminator="\n")


def _build_script(sentences: Sequence[str], lexicon: dict[str, list[str]]) -> list[CanonicalPhone]:
    script = [CanonicalPhone(PAUSE)]
    for sentence_index, sentence in enumerate(sentences):
        for word_index, word in enumerate(sentence.lower().split()):
            position = sentence_index, word_index
            script += [CanonicalPhone(phone, word, position) for phone in lexicon[word]]
        script.append(CanonicalPhone(PAUSE))
    return script


def _generate_speaker(
    lexicon: dict[str, list[str]], settings: ControlSettings, directory: Path, key: tuple[str, int]
) -> list[dict[str, str]]:
    """Write the files of the speaker whose group and index are `key`, and return their rows."""
    group, index = key
    rng = np.random.default_rng([settings.seed, (*GROUPS, TRAINING_GROUP).index(group), index])
    voice = Voice.sample_variant(list(VOICES)[index % len(VOICES)], rng)
    voice = replace(voice, stretch=voice.stretch * DURATION_FACTORS[voice.base])
    recordings = [SENTENCES]
    if group == TRAINING_GROUP:
        recordings = np.resize(rng.permutation(SENTENCES), TRAINING_SHAPE).tolist()
    substitutions = VOWEL_ROTATION if group == "shifted" else {}
    speaker, rows = f"{group}-{index + 1:02}", []
    for number, sentences in enumerate(recordings, 1):
        script = _build_script(sentences, lexicon)
        phones = [substitutions.get(entry.phone, entry.phone) for entry in script]
        waveform, end_times = synthesize_phones(phones, voice, int(rng.integers(1, 2**31)))
        if group == "scattered":
            factors = np.exp(rng.normal(0, settings.scatter, len(end_times)))
            waveform, end_times = _resample_phones(waveform, end_times, factors)
        noise = rng.normal(0, NOISE_FLOOR, len(waveform))
        waveform = waveform / np.abs(waveform).max() * 0.7 + noise
        name = f"{speaker}-{number}"
        soundfile.write(directory / f"{name}.flac", waveform, SAMPLE_RATE)
        _write_textgrid(script, end_times, directory / f"{name}.TextGrid")
        rows.append({
            "audio": f"{name}.flac", "textgrid": f"{name}.TextGrid", "speaker": speaker,
            "text": ". ".join(sentences), "planted": group, "gender": VOICES[voice.base][0],
            "accent": "rotated vowels" if group == "shifted" else "plain vowels",
        })  # fmt: skip
    return rows


def _resample_phones(
    waveform: Waveform, end_times: list[float], factors: np.ndarray
) -> tuple[Waveform, list[float]]:
    """Resample each phone by its own factor, which scales its pitch, formants and duration."""
    bounds = pairwise(convert_to_samples(time) for time in [0, *end_times])
    segments = [
        soxr.resample(waveform[start:end], SAMPLE_RATE, SAMPLE_RATE * factor, "MQ")
        for (start, end), factor in zip(bounds, factors, strict=True)
    ]
    return np.concatenate(segments), list(np.cumsum(list(map(len, segments))) / SAMPLE_RATE)


def _write_textgrid(script: list[CanonicalPhone], end_times: list[float], path: Path) -> None:
    """Write the canonical phones of `script` as labels, even where others were synthesized."""
    spans = pairwise([0, *end_times])
    timed = [(*span, entry) for span, entry in zip(spans, script, strict=True) if entry.word]
    phones = [(start, end, entry.phone.replace("ax", "ah").upper()) for start, end, entry in timed]
    runs = [list(run) for _, run in groupby(timed, lambda item: item[2].position)]
    words = [(run[0][0], run[-1][1], run[0][2].word) for run in runs]
    grid = textgrid.Textgrid()
    for name, intervals in (("words", words), ("phones", phones)):
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, end_times[-1]))
    grid.save(str(path), "short_textgrid", includeBlankSpaces=True)
