"""Synthesize a phone sequence with Flite, and modify the voice with Praat."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import parselmouth
from parselmouth import praat

from phonoprobe.audio import SAMPLE_RATE, Waveform, read_audio
from phonoprobe.errors import UserError

PAUSE = "pau"
# Flite's voices, with the gender and typical pitch in Hz of their source speakers.
VOICES = {"slt": ("female", 175), "rms": ("male", 100), "awb": ("male", 130), "kal16": ("male", 95)}


@dataclass(frozen=True)
class Voice:
    """A synthetic speaker: a Flite voice, its pitch in Hz, and formant and duration factors."""

    base: str
    pitch: float
    formant_shift: float
    stretch: float

    @classmethod
    def sample_variant(cls, base: str, rng: np.random.Generator) -> "Voice":
        """Return a random variant of the Flite voice `base`."""
        pitch, formants, stretch = rng.uniform([0.85, 0.92, 0.94], [1.2, 1.08, 1.06])
        return cls(base, VOICES[base][1] * pitch, formants, stretch)


def _run_flite(*arguments: str) -> list[str]:
    if not shutil.which("flite"):
        raise UserError(
            "Generating the control corpus requires flite, which is not on PATH. Install it from"
            " conda-forge, or with your system's package manager."
        )
    return subprocess.check_output(["flite", *arguments], text=True).split()


def get_pronunciation(word: str) -> list[str]:
    """Return Flite's phones for `word`."""
    return [phone for phone in _run_flite("-ps", "-t", word, "-o", "none") if phone != PAUSE]


def synthesize_phones(phones: list[str], voice: Voice, seed: int) -> tuple[Waveform, list[float]]:
    """Return the waveform of `phones`, and the exact end time of each phone in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "speech.wav"
        timings = _run_flite(
            "-voice", voice.base, "--setf", f"duration_stretch={voice.stretch}", "-psdur",
            "-p", " ".join(phones), "-o", str(path),
        )  # fmt: skip
        sound = parselmouth.Sound(read_audio(path).astype(np.float64), SAMPLE_RATE)
    praat.run(f"random_initializeWithSeedUnsafelyButPredictably ({seed})")
    modified = praat.call(sound, "Change gender", 60, 400, voice.formant_shift, voice.pitch, 1, 1)
    waveform = modified.values[0].astype(np.float32)
    duration = len(waveform) / SAMPLE_RATE
    return waveform, [min(float(timing.split(":")[1]), duration) for timing in timings]
