"""Recording conditions and the log-mel baseline, on generated tones."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.config.params import read_default_params
from phonoprobe.embeddings.log_mel import compute_power_spectrogram
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.studies.fairness.audio_controls import (
    estimate_recording_conditions,
    measure_audio_controls,
)
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.fairness.group_confounds import AudioControls
from phonoprobe.studies.fairness.group_summary import build_group_summary
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings, OutlierSettings
from phonoprobe.studies.fairness.speaker_groups import Variable
from tests.studies.fairness.simulated_study import PHONEMES, SimulatedStudy, create_speakers


def measure_waveform(waveform):
    return estimate_recording_conditions(compute_power_spectrogram(waveform.astype(np.float32)))


@pytest.mark.parametrize(("snr_db", "rate"), [(20, 16_000), (40, 8_000)])
def test_estimate_recording_conditions_recovers_snr_and_bandwidth(snr_db, rate):
    envelope = np.repeat([0.1 * 10 ** (-snr_db / 20), 0.1] * 2, rate // 2)
    envelope = np.r_[envelope, envelope[: rate // 2]]
    waveform = soxr.resample(np.random.default_rng(0).normal(0, envelope), rate, SAMPLE_RATE)
    for padding in (0, SAMPLE_RATE):
        actual = measure_waveform(np.pad(waveform, padding))
        assert actual["snr_db"] == pytest.approx(snr_db, abs=3)
        assert actual["bandwidth_hz"] == pytest.approx(rate / 2, rel=0.05)


def test_estimate_recording_conditions_is_nan_for_silence():
    assert np.isnan(list(measure_waveform(np.zeros(SAMPLE_RATE)).values())).all()


def test_summary_reports_noisy_recordings_and_their_log_mel_gap(tmp_path):
    speakers = create_speakers(base=8, same=8, noise=8)
    study = SimulatedStudy(speakers, {"fault": Variable(reference="base")}, tmp_path)
    rng, paths = np.random.default_rng(0), []
    for speaker, phones in study.phones.groupby("utterance", sort=False):
        frequencies = 500 + 300 * pd.Index(PHONEMES).get_indexer(phones.phone)
        phases = 2 * np.pi * np.repeat(frequencies, SAMPLE_RATE // 10).cumsum() / SAMPLE_RATE
        waveform = np.pad(0.02 * np.sin(phases), (0, 2 * SAMPLE_RATE))
        waveform += rng.normal(0, 0.1 if speaker.startswith("noise") else 0.001, len(waveform))
        paths.append(str(tmp_path / f"{speaker}.wav"))
        soundfile.write(paths[-1], waveform, SAMPLE_RATE)
    measure_audio_controls(
        study.utterances.assign(audio=paths, start=0.0, end=len(waveform) / SAMPLE_RATE),
        study.phones,
        study.design,
        read_default_params("embedding", EmbeddingSettings),
        read_default_params("outliers", OutlierSettings),
        read_default_params("fairness", FairnessProbeSettings),
    ).save(tmp_path / "controls")
    settings = read_default_params("diagnosis", DiagnosisSettings)
    controls = AudioControls.load(tmp_path / "controls")
    summary = build_group_summary(study.design, study.probes, study.knn, settings, controls)
    noisy, same = (summary.set_index("group").loc[group] for group in ("noise", "same"))
    assert (noisy.confound, same.confound) == ("noise", "")
    assert noisy.snr_difference_high < -10
    assert noisy.log_mel_f1_difference_high < -0.1
    assert same.log_mel_f1_difference == pytest.approx(0, abs=0.02)
