"""The input features of PocketSphinx's English model: denoised cepstra and their differences.

The constants are those of the model's `feat.params`, and PocketSphinx's defaults.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from phonoprobe.alignment.utterance_alignment import Pcm
from phonoprobe.audio import SAMPLE_RATE, iter_power_spectra

FloatArray = NDArray[np.float64]

FRAMES_PER_SECOND = 100
HOP_LENGTH = SAMPLE_RATE // FRAMES_PER_SECOND
WINDOW_LENGTH = 410
FFT_LENGTH = 512
PRE_EMPHASIS = 0.97
FILTER_COUNT = 25
FILTER_RANGE_HZ = (130, 6800)
CEPSTRUM_LENGTH = 13
LIFTER_LENGTH = 22
LOG_FLOOR = 1e-4
# Noise suppression. A pair holds the smoothing factors for a rising and for a falling input.
POWER_SMOOTHING = (0.7, 0.7)
ENVELOPE_SMOOTHING = (0.995, 0.5)
PEAK_DECAY = 0.85
MASKED_PEAK_FRACTION = 0.2
MAX_GAIN = 20
GAIN_SMOOTHING_RADIUS = 4  # in filters


def compute_features(pcm: Pcm) -> NDArray[np.float32]:
    """Return the cepstra and their first and second differences, as 3 × coefficients × frames."""
    cepstra = compute_cepstra(pcm)
    has_energy = cepstra[:, 0] >= 0
    cepstra -= cepstra[has_energy].sum(axis=0) / max(1, has_energy.sum())
    padded = np.pad(cepstra.T, ((0, 0), (3, 3)), "edge")
    deltas = padded[:, 4:] - padded[:, :-4]
    return np.array([cepstra.T, deltas[:, 1:-1], deltas[:, 2:] - deltas[:, :-2]], np.float32)


def compute_cepstra(pcm: Pcm) -> FloatArray:
    """Return frames × coefficients. Frame k starts at sample k × `HOP_LENGTH`."""
    frame_count = 2 + max(-1, (len(pcm) - WINDOW_LENGTH) // HOP_LENGTH)
    samples = np.zeros((frame_count - 1) * HOP_LENGTH + WINDOW_LENGTH, np.float32)
    samples[: len(pcm)] = pcm
    samples[1 : len(pcm)] -= np.float32(PRE_EMPHASIS) * pcm[:-1]
    spectra = iter_power_spectra(samples, np.hamming(WINDOW_LENGTH), HOP_LENGTH, FFT_LENGTH)
    energies = np.concatenate([block @ _get_mel_filters() for block in spectra])
    orders = np.arange(CEPSTRUM_LENGTH)
    cosines = np.cos(np.pi / FILTER_COUNT * np.outer(np.arange(FILTER_COUNT) + 0.5, orders))
    scales = np.sqrt(np.where(orders, 2, 1) / FILTER_COUNT)
    lifter = 1 + LIFTER_LENGTH / 2 * np.sin(np.pi * orders / LIFTER_LENGTH)
    return np.log(_suppress_noise(energies) + LOG_FLOOR) @ (cosines * scales * lifter)


@cache
def _get_mel_filters() -> FloatArray:
    """Return FFT bins × triangular filters of unit area, whose corners are rounded to bins."""
    bin_width = SAMPLE_RATE / FFT_LENGTH
    low, high = 700 + np.array(FILTER_RANGE_HZ)
    corners = np.round((np.geomspace(low, high, FILTER_COUNT + 2) - 700) / bin_width)
    bins = np.arange(FFT_LENGTH // 2 + 1)
    triangles = [np.interp(bins, triple, (0, 1, 0)) for triple in sliding_window_view(corners, 3)]
    return np.transpose(triangles) * 2 / ((corners[2:] - corners[:-2]) * bin_width)


def _suppress_noise(energies: FloatArray) -> FloatArray:
    """Attenuate the stationary part of frames × filters `energies`, with temporal masking."""
    power = _smooth_over_time(energies, energies[0], POWER_SMOOTHING)
    noise = _smooth_over_time(power, energies[0] / MAX_GAIN, ENVELOPE_SMOOTHING)
    signal = np.maximum(power - noise, 1)
    floor = _smooth_over_time(signal, energies[0] / MAX_GAIN, ENVELOPE_SMOOTHING)
    log_decay = np.log(PEAK_DECAY) * np.arange(len(signal))[:, None]
    peak = np.exp(np.maximum.accumulate(np.log(signal) - log_decay) + log_decay)
    signal = np.where(signal < PEAK_DECAY * peak, MASKED_PEAK_FRACTION * peak, signal)
    gains = np.clip(np.maximum(signal, floor) / np.maximum(power, 1e-30), 1 / MAX_GAIN, MAX_GAIN)
    indices = np.arange(FILTER_COUNT)
    is_neighbor = np.abs(indices[:, None] - indices) <= GAIN_SMOOTHING_RADIUS
    return energies * (gains @ (is_neighbor / is_neighbor.sum(axis=0)))


def _smooth_over_time(
    rows: FloatArray, initial: FloatArray, factors: tuple[float, float]
) -> FloatArray:
    """Return the exponential moving average of `rows`, with the factor that gives the lower one."""
    output, previous = np.empty_like(rows), initial
    rise, fall = (np.full_like(initial, factor) for factor in factors)
    for rising, falling, row in zip((1 - rise) * rows, (1 - fall) * rows, output, strict=True):
        previous = np.minimum(rise * previous + rising, fall * previous + falling, out=row)
    return output
