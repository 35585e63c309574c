import numpy as np
import pytest
import soxr

from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.config.params import read_default_params
from phonoprobe.embeddings.log_mel import HOP_LENGTH, compute_power_spectrogram
from phonoprobe.studies.fingerprint.acoustics import (
    AcousticSettings,
    measure_corpus_acoustics,
    measure_waveform,
)
from phonoprobe.studies.fingerprint.baselines import probe_baselines
from phonoprobe.studies.fingerprint.probe_targets import ACOUSTIC_TARGETS
from tests.studies.fingerprint.synthetic_embeddings import (
    PROBE_SETTINGS,
    SyntheticCorpus,
    synthesize_vowel,
)

SETTINGS = read_default_params("fingerprint.acoustics", AcousticSettings)


@pytest.mark.parametrize("rate", [16_000, 8_000])
@pytest.mark.parametrize(("f0", "formants"), [(100, (700, 1200, 2600)), (160, (320, 2200, 2900))])
def test_measure_waveform_recovers_pitch_and_formants(f0, formants, rate):
    recorded = soxr.resample(
        soxr.resample(synthesize_vowel(f0, formants), SAMPLE_RATE, rate), rate, SAMPLE_RATE
    )
    values = measure_waveform(recorded, rate, SETTINGS)
    assert values["f0_median"] == pytest.approx(f0, rel=0.005)
    assert [values[f"f{n}_median"] for n in (1, 2, 3)] == pytest.approx(formants, rel=0.05)
    assert values["f3_f2_median"] == pytest.approx(formants[2] - formants[1], rel=0.12)


def test_measure_waveform_reports_intensity_in_decibels():
    tone = 0.1 * np.sin(2 * np.pi * 200 * np.arange(SAMPLE_RATE) / SAMPLE_RATE).astype(np.float32)
    expected = 20 * np.log10(0.1 / np.sqrt(2) / 2e-5)
    assert measure_waveform(tone, SAMPLE_RATE, SETTINGS)["intensity_mean"] == pytest.approx(
        expected, abs=0.1
    )


def test_measure_waveform_ignores_silence():
    values = measure_waveform(
        np.r_[synthesize_vowel(100), np.zeros(SAMPLE_RATE, np.float32), synthesize_vowel(160)],
        SAMPLE_RATE,
        SETTINGS,
    )
    assert [values["f0_min"], values["f0_mean"], values["f0_max"]] == pytest.approx(
        [100, 130, 160], rel=0.03
    )
    assert values["f1_mean"] == pytest.approx(500, rel=0.08)
    assert values["intensity_min"] > -100


@pytest.mark.parametrize(
    "waveform", [np.zeros(SAMPLE_RATE, np.float32), synthesize_vowel(100, seconds=0.05)]
)
def test_measure_waveform_returns_nan_for_undefined_values(waveform):
    values = measure_waveform(waveform, SAMPLE_RATE, SETTINGS)
    assert tuple(values) == ACOUSTIC_TARGETS
    assert np.isnan(list(values.values())).all()


def test_compute_power_spectrogram_centers_frames_on_hop_multiples():
    waveform = np.zeros(SAMPLE_RATE, np.float32)
    waveform[37 * HOP_LENGTH] = 1
    assert compute_power_spectrogram(waveform).sum(axis=1).argmax() == 37


def test_probe_baselines_decodes_only_labels_present_in_audio(tmp_path):
    corpus = SyntheticCorpus()
    pitches = corpus.write_audio(tmp_path / "vowels.wav")
    utterances = corpus.utterances
    acoustics = measure_corpus_acoustics(utterances, SETTINGS, tmp_path / "acoustics")["acoustics"]
    np.testing.assert_allclose(acoustics.f0_median, pitches, rtol=0.01)

    targets = corpus.build_targets()
    scores = probe_baselines(corpus.index, utterances, acoustics, targets, PROBE_SETTINGS).scores
    sums = scores.groupby(["probe", "target"])[["error", "count"]].sum()
    accuracy = 1 - sums.error / sums["count"]
    assert accuracy["log-mel", "gender"] == 1
    assert accuracy["majority", "gender"] <= 0.5
    assert accuracy["log-mel", "accent"] < 0.45
