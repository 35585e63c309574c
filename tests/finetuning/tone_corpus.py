"""A synthetic corpus with one tone per letter and one per speaker, and short training schedules."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import soundfile

from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.finetuning.joint import FinetuningPlan
from phonoprobe.finetuning.schedule import JointSchedule, Schedule, WarmUpSchedule
from phonoprobe.finetuning.training_settings import LossWeights, TrainingSettings
from phonoprobe.finetuning.warm_up import warm_up_heads
from tests.corpora.fixtures import synthesize_tone
from tests.encoders.stub_checkpoints import save_stub_checkpoint

FREQUENCIES = {"a": 500, "b": 1300, "c": 2900}
TEXTS = ("abc", "cab", "bca", "acb")
LETTER_SECONDS = 0.08
SETTINGS = read_default_params("finetuning.training", TrainingSettings).model_copy(
    update={"segments": 4, "segment_frames": 8, "precision": "float32"}
)
LOSS_WEIGHTS = read_default_params("finetuning.losses", dict[str, LossWeights])
WARM_UP = WarmUpSchedule(
    steps=4, batch=4, validate_every=2, head_rate=0.01, patience=2, utterances=6,
    validation_utterances=2, decoder_width=32, xvector_width=8,
)  # fmt: skip
JOINT = JointSchedule(
    steps=4, batch=2, validate_every=2, head_rate=0.003, encoder_rate=0.001, dropout=True,
    processes=1,
)  # fmt: skip


class ToneCorpus(NamedTuple):
    utterances: pd.DataFrame
    phones: pd.DataFrame


def write_tone_corpus(directory, speaker_count=2):
    """Write the audio files to `directory` and return their tables."""
    utterances, phones = [], []
    for speaker in range(speaker_count):
        for text in TEXTS:
            name = f"{speaker}-{text}"
            waveform = np.concatenate(
                [synthesize_tone(LETTER_SECONDS, FREQUENCIES[letter]) for letter in text]
            )
            waveform += synthesize_tone(len(text) * LETTER_SECONDS, 150 + 4000 * speaker)
            soundfile.write(directory / f"{name}.wav", waveform, 16_000)
            utterances.append({
                "utterance": name, "speaker": str(speaker), "audio": str(directory / f"{name}.wav"),
                "start": 0.0, "end": len(text) * LETTER_SECONDS, "text": text.upper(),
            })  # fmt: skip
            phones += [
                (name, p, n * LETTER_SECONDS, (n + 1) * LETTER_SECONDS) for n, p in enumerate(text)
            ]
    phones = pd.DataFrame(phones, columns=["utterance", "phone", "start", "end"])
    return ToneCorpus(pd.DataFrame(utterances), phones)


def create_warmed_up_plan(family, utterances, directory, runs=("ctc",), phase=WARM_UP):
    """Warm up the heads on a stub checkpoint of `family`, and return the plan of `runs[0]`."""
    entry = EncoderEntry(model=str(save_stub_checkpoint(family, directory / family)))
    warm_up_heads(utterances, entry, list(runs), phase, SETTINGS, directory / "warm-up")
    schedule = Schedule(warm_up=phase, joint=JOINT)
    return FinetuningPlan(
        entry, runs[0], LOSS_WEIGHTS[runs[0]], schedule, SETTINGS, directory / "warm-up"
    )
