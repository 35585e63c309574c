"""Measure the 24 acoustic targets of each utterance with Praat."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import parselmouth
import soxr
from numpy.typing import NDArray
from parselmouth.praat import call
from pydantic import Field

from phonoprobe.audio import SAMPLE_RATE, Waveform, read_audio
from phonoprobe.config.params import Settings
from phonoprobe.execution.checkpointing import map_with_checkpoints, open_checkpoint_directory
from phonoprobe.io.tables import Tables
from phonoprobe.studies.fingerprint.probe_targets import (
    ACOUSTIC_TARGETS,
    ACOUSTIC_TRACKS,
    TRACK_STATISTICS,
)

TIME_STEP_SECONDS = 0.01
FORMANT_COUNT = 5  # below `formant_ceiling`
SILENCE_THRESHOLD_DB = -100  # Praat reports digital silence as -300 dB
MAX_WINDOW_PERIODS = 6.4  # of `pitch_floor`: the intensity window, the longest of these analyses
UTTERANCES_PER_JOB = 16


class AcousticSettings(Settings):
    """`fingerprint.acoustics` in params.yaml."""

    pitch_floor: float = Field(ge=30, le=150)
    pitch_ceiling: float = Field(gt=150, le=2000)
    formant_ceiling: float = Field(ge=3000, le=SAMPLE_RATE / 2)


def measure_waveform(
    waveform: Waveform, original_rate: float, settings: AcousticSettings
) -> dict[str, float]:
    """Return each acoustic target, or NaN if undefined. `original_rate` is the recording's rate."""
    min_seconds = MAX_WINDOW_PERIODS / settings.pitch_floor + TIME_STEP_SECONDS
    values = dict.fromkeys(ACOUSTIC_TARGETS, np.nan)
    if len(waveform) / SAMPLE_RATE > min_seconds:
        for name, track in _extract_tracks(waveform, original_rate, settings).items():
            if len(finite := track[np.isfinite(track)]):
                for statistic in TRACK_STATISTICS:
                    values[f"{name}_{statistic}"] = float(getattr(np, statistic)(finite))
    return values


def measure_corpus_acoustics(
    utterances: pd.DataFrame, settings: AcousticSettings, output_directory: Path
) -> Tables:
    """Return `acoustics`, a row per utterance, with checkpoints beside `output_directory`."""
    offsets = range(0, len(utterances), UTTERANCES_PER_JOB)
    batches = [utterances[offset : offset + UTTERANCES_PER_JOB] for offset in offsets]
    with open_checkpoint_directory(output_directory, utterances, settings) as directory:
        job = partial(_measure_batch, settings)
        return map_with_checkpoints(job, batches, directory, "Measuring acoustics", "processes")


def _measure_batch(settings: AcousticSettings, utterances: pd.DataFrame) -> Tables:
    rows = [
        {"utterance": row.utterance}
        | measure_waveform(read_audio(row.audio, row.start, row.end), row.rate, settings)
        for row in utterances.itertuples()
    ]
    return {"acoustics": pd.DataFrame(rows)}


def _extract_tracks(
    waveform: Waveform, original_rate: float, settings: AcousticSettings
) -> dict[str, NDArray[np.float64]]:
    sound = parselmouth.Sound(waveform, SAMPLE_RATE)
    pitch = sound.to_pitch(TIME_STEP_SECONDS, settings.pitch_floor, settings.pitch_ceiling)
    f0 = pitch.selected_array["frequency"]
    intensity = sound.to_intensity(settings.pitch_floor, TIME_STEP_SECONDS).values[0]

    # Narrowband speech has fewer formants. soxr replaces Praat's own, slower resampling.
    ceiling = min(settings.formant_ceiling, original_rate / 2)
    formant_count = max(3, round(FORMANT_COUNT * ceiling / settings.formant_ceiling))
    resampled = parselmouth.Sound(soxr.resample(waveform, SAMPLE_RATE, 2 * ceiling), 2 * ceiling)
    formants = resampled.to_formant_burg(TIME_STEP_SECONDS, formant_count, ceiling)
    is_voiced = np.interp(formants.xs(), pitch.xs(), f0 > 0) > 0.5
    values = np.vstack([call(formants, "To Matrix", n).values for n in (1, 2, 3)])[:, is_voiced]
    f1, f2, f3 = np.where(values > 0, values, np.nan)
    tracks = f0[f0 > 0], f1, f2, f3, f3 - f2, intensity[intensity > SILENCE_THRESHOLD_DB]
    return dict(zip(ACOUSTIC_TRACKS, tracks, strict=True))
