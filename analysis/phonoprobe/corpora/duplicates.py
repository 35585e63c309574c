"""Detection of utterances with the same audio, also after re-encoding, resampling or padding.

A spectral signature finds each utterance's most similar utterance, and the cross-correlation of
their waveforms confirms a copy.
"""

import numpy as np
import pandas as pd
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from phonoprobe.audio import SAMPLE_RATE, Waveform, read_audio

ANALYSIS_RATE = 4_000  # lossy codecs and telephone channels preserve the waveform below 2 kHz
FRAME_LENGTH = 512
SIGNATURE_BINS = slice(28, 228)  # 220 to 1,780 Hz
SMOOTHING_BIN_COUNT = 9
MIN_SIMILARITY = 0.7
MIN_CORRELATION = 0.8
MAX_NEIGHBOR_COUNT = 3
MAX_SIMILARITY_CELLS = 2**24
# The squares of half-overlapping sine windows sum to 1, so a delay does not change the spectrum.
WINDOW = np.sin(np.pi * (np.arange(FRAME_LENGTH) + 0.5) / FRAME_LENGTH).astype(np.float32)

Span = tuple[str, float, float]  # audio reference, start and end


def compute_signature(waveform: Waveform) -> Waveform:
    """Return the fine structure of the mean spectrum of `waveform` (at `ANALYSIS_RATE`).

    It has unit norm, and does not depend on gain, delay or a smooth frequency response.
    """
    frames = sliding_window_view(np.pad(waveform, FRAME_LENGTH), FRAME_LENGTH)[:: FRAME_LENGTH // 2]
    power = (np.abs(np.fft.rfft(frames * WINDOW)) ** 2).sum(axis=0, dtype=np.float64)
    level = np.log(power + power.max() * 1e-7 + 1e-30)
    kernel = np.full(SMOOTHING_BIN_COUNT, 1 / SMOOTHING_BIN_COUNT)
    detail = (level - np.convolve(level, kernel, "same"))[SIGNATURE_BINS]
    return (detail / max(float(np.linalg.norm(detail)), 1e-9)).astype(np.float32)


def find_duplicates(utterances: pd.DataFrame, signatures: np.ndarray) -> list[list[int]]:
    """Return the sorted row positions of each set of `utterances` that have the same audio."""
    spans = list(zip(utterances.audio, utterances.start, utterances.end, strict=True))
    copies: dict[int, list[int]] = {}  # each position maps to the one list of its set
    block_size = max(1, MAX_SIMILARITY_CELLS // max(1, len(spans)))
    for start in range(0, len(spans), block_size):
        stop = start + block_size
        for index, similarity in enumerate(signatures[start:stop] @ signatures[:stop].T, start):
            candidates = np.flatnonzero(similarity[:index] > MIN_SIMILARITY)
            ranking = np.argsort(-similarity[candidates], kind="stable")
            for other in candidates[ranking[:MAX_NEIGHBOR_COUNT]].tolist():
                if _is_same_audio(spans[index], spans[other]):
                    copies[index] = copies.setdefault(other, [other])
                    copies[index].append(index)
                    break
    return [positions for index, positions in sorted(copies.items()) if index == positions[0]]


def _is_same_audio(first: Span, second: Span) -> bool:
    """Return whether two spans correlate. Disjoint spans of one recording are never copies."""
    is_disjoint = first[0] == second[0] and (first[2] <= second[1] or second[2] <= first[1])
    return not is_disjoint and _correlate_spans(first, second) > MIN_CORRELATION


def _correlate_spans(*spans: Span) -> float:
    """Return the peak over all delays of the normalized cross-correlation of two spans.

    Its envelope is used, because a codec's filters shift the phase. The first difference keeps
    hum and the fundamental frequency from dominating.
    """
    first, second = (
        np.diff(soxr.resample(read_audio(*span), SAMPLE_RATE, ANALYSIS_RATE)) for span in spans
    )
    length = 1 << (len(first) + len(second)).bit_length()
    spectrum = np.fft.rfft(first, length) * np.fft.rfft(second, length).conj()
    peak = 2 * np.abs(np.fft.ifft(spectrum, length)).max()
    return float(peak / max(float(np.linalg.norm(first) * np.linalg.norm(second)), 1e-30))
