"""Log-mel features, pooled like an encoder's hidden states. They are the studies' baseline."""

import numpy as np
import torch
from numpy.typing import NDArray
from transformers.audio_utils import mel_filter_bank

from phonoprobe.audio import SAMPLE_RATE, Waveform, iter_power_spectra
from phonoprobe.embeddings.pooling import BatchStates, UtteranceTimes, pool_states
from phonoprobe.embeddings.store import View

MEL_BAND_COUNT = 80
WINDOW_LENGTH = 400
HOP_LENGTH = 160
MEL_FILTERS = mel_filter_bank(
    WINDOW_LENGTH // 2 + 1,
    MEL_BAND_COUNT,
    min_frequency=0,
    max_frequency=SAMPLE_RATE / 2,
    sampling_rate=SAMPLE_RATE,
    triangularize_in_mel_space=True,
).astype(np.float32)


def compute_power_spectrogram(waveform: Waveform) -> NDArray[np.float32]:
    """Return frames × frequency bins. Frame k is centered on sample k × `HOP_LENGTH`."""
    padded = np.pad(waveform, WINDOW_LENGTH // 2)
    spectra = iter_power_spectra(padded, np.hanning(WINDOW_LENGTH), HOP_LENGTH, WINDOW_LENGTH)
    return np.concatenate([block.astype(np.float32) for block in spectra])


def pool_log_mel(
    power: NDArray[np.float32], start: float, spans: NDArray, instants: NDArray
) -> dict[View, NDArray[np.float32]]:
    """Return the views of one utterance's `power` spectrogram. All times are in seconds."""
    states = torch.from_numpy(np.log(power @ MEL_FILTERS + 1e-8))
    centers = start + np.arange(len(states)) * HOP_LENGTH / SAMPLE_RATE
    times = UtteranceTimes(centers, spans, instants)
    views = pool_states([BatchStates([states[None]], [len(states)])], [times])
    return {view: rows[0].numpy() for view, rows in views.items()}
