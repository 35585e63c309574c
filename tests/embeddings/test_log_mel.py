import numpy as np
import pytest
from transformers.audio_utils import spectrogram

from phonoprobe.embeddings.log_mel import HOP_LENGTH, WINDOW_LENGTH, compute_power_spectrogram


@pytest.mark.parametrize("sample_count", [1, HOP_LENGTH, 50_001])
def test_compute_power_spectrogram_matches_transformers(sample_count):
    waveform = np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)
    window = np.hanning(WINDOW_LENGTH)
    expected = spectrogram(
        waveform, window, WINDOW_LENGTH, HOP_LENGTH, power=2, pad_mode="constant"
    )
    np.testing.assert_allclose(compute_power_spectrogram(waveform), expected.T, rtol=1e-5)
