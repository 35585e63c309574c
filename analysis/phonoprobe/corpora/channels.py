"""Assignment of the speakers of a multichannel recording to their channels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phonoprobe.audio import AudioError, Waveform, count_channels
from phonoprobe.errors import UserError

CHANNEL_NAMES = {"left": 1, "l": 1, "a": 1, "right": 2, "r": 2, "b": 2}
FRAME_RATE = 20
MIN_SOLO_FRAME_COUNT = 4
MIN_POWER_RATIO = 4  # a speaker's own channel is at least 6 dB above the others
MAX_PROBED_FILES = 200

Turn = tuple[str, float, float]  # speaker, start and end


def parse_channels(labels: pd.Series, audio: Sequence[str]) -> list[int] | None:
    """Convert a table's `channel` column to numbers from 1, with 0 for an empty cell.

    Returns None if `labels` are not channels, but an attribute such as "telephone".
    """
    labels = labels.str.casefold()
    distinct = set(labels.unique()) - {""}
    if distinct <= CHANNEL_NAMES.keys():
        return [CHANNEL_NAMES.get(label, 0) for label in labels.tolist()]
    if not all(label.isdecimal() for label in distinct):
        return None
    numbers = set(map(int, distinct))
    if numbers == {1} and any(count_channels(path) > 1 for path in audio[:MAX_PROBED_FILES]):
        raise UserError(
            "Every channel in the table is 1, which is the left channel if they count from 1 and"
            " the right channel if they count from 0. Write left or right instead."
        )
    return [int(label) + (0 in numbers) if label else 0 for label in labels.tolist()]


def find_solo_frames(turns: Sequence[Turn], seconds: float) -> dict[str, np.ndarray]:
    """Return the frames (at `FRAME_RATE`) in which each speaker alone speaks, if there are any."""
    is_active = {speaker: np.zeros(int(seconds * FRAME_RATE), bool) for speaker, _, _ in turns}
    for speaker, start, end in turns:
        is_active[speaker][int(start * FRAME_RATE) : int(min(end, seconds) * FRAME_RATE)] = True
    is_solo = sum(is_active.values()) == 1
    frames = {speaker: np.flatnonzero(mask & is_solo) for speaker, mask in is_active.items()}
    return {key: value for key, value in frames.items() if len(value) >= MIN_SOLO_FRAME_COUNT}


def infer_channels(samples: Waveform, rate: int, turns: Sequence[Turn]) -> dict[str, int]:
    """Return the channel (from 1) of each speaker who has one, from where each speaks alone.

    The result is empty if the speakers share the channels, as with a stereo room microphone.
    """
    speakers = {speaker for speaker, _, _ in turns}
    if len(speakers) < 2 or np.allclose(samples, samples[:, :1], atol=1e-3):
        return {}
    power = _compute_frame_power(samples, rate)
    if not (solo_frames := find_solo_frames(turns, len(power) / FRAME_RATE)):
        raise AudioError("its speakers never speak alone; give their channels in a column channel")
    channels = {}
    for speaker, frames in solo_frames.items():
        totals = power[frames].sum(axis=0)
        if totals.max() > MIN_POWER_RATIO * np.sort(totals)[-2]:
            channels[speaker] = int(totals.argmax()) + 1
    unclaimed = {int(index) + 1 for index in np.flatnonzero(power.any(axis=0))}
    unclaimed -= set(channels.values())
    if channels and len(unclaimed) == 1:
        channels |= dict.fromkeys(speakers - solo_frames.keys(), unclaimed.pop())
    is_shared = len(channels) == len(speakers) and len(set(channels.values())) == 1
    return {} if is_shared else channels


def has_separate_sources(samples: Waveform, rate: int) -> bool:
    """Return whether two channels each dominate during a tenth of the recording's energy."""
    power = _compute_frame_power(samples, rate)
    is_dominant = power > 10 * (power.sum(axis=1, keepdims=True) - power)
    return bool(((power * is_dominant).sum(axis=0) > 0.1 * power.sum()).sum() > 1)


def _compute_frame_power(samples: Waveform, rate: int) -> np.ndarray:
    length = rate // FRAME_RATE
    frames = samples[: len(samples) // length * length].reshape(-1, length, samples.shape[1])
    return np.einsum("fsc,fsc->fc", frames, frames)
