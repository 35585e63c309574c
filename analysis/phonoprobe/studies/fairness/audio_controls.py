"""The encoder-independent controls that need audio: recording conditions and the log-mel gap."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.embeddings.log_mel import MEL_BAND_COUNT, compute_power_spectrogram, pool_log_mel
from phonoprobe.embeddings.selection import EmbeddingSettings, select_rows
from phonoprobe.embeddings.store import FORMAT_VERSION, METADATA_FILE_NAME, Embeddings
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.studies.fairness.gap_decomposition import decompose_gaps
from phonoprobe.studies.fairness.group_confounds import AudioControls
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings, OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import PhoneVectors, limit_token_reader
from phonoprobe.studies.fairness.probe_grid import fit_probe_grid
from phonoprobe.studies.fairness.study_design import StudyDesign
from phonoprobe.studies.fairness.token_matching import TokenStrata

NOISE_PERCENTILE, SPEECH_PERCENTILE = 5, 95  # of the frame levels
MAX_SNR_DB = 80  # a frame further below the speech level is digital silence
BANDWIDTH_RANGE_DB = 55  # below the peak of the long-term spectrum
FIRST_SPEECH_BIN = 2  # 80 Hz; lower bins hold DC offset and rumble


def estimate_recording_conditions(power: NDArray[np.float32]) -> dict[str, float]:
    """Return `snr_db` and `bandwidth_hz` of a `power` spectrogram, or NaN if it is silent.

    The signal-to-noise ratio compares a high and a low percentile of the frame levels, ignoring
    digital silence. The bandwidth is the highest frequency at which the mean spectrum is within
    `BANDWIDTH_RANGE_DB` of its peak.
    """
    frame_powers = power[:, FIRST_SPEECH_BIN:].sum(axis=1, dtype=float)
    if frame_powers.max() < 1e-7:
        return {"snr_db": np.nan, "bandwidth_hz": np.nan}
    audible = frame_powers[frame_powers > frame_powers.max() * 10 ** (-MAX_SNR_DB / 10)]
    noise, speech = np.percentile(10 * np.log10(audible), [NOISE_PERCENTILE, SPEECH_PERCENTILE])
    spectrum = power.mean(axis=0)
    threshold = spectrum[FIRST_SPEECH_BIN:].max() * 10 ** (-BANDWIDTH_RANGE_DB / 10)
    fraction = np.flatnonzero(spectrum > threshold)[-1] / (len(spectrum) - 1)
    return {"snr_db": speech - noise, "bandwidth_hz": fraction * SAMPLE_RATE / 2}


def measure_audio_controls(
    utterances: pd.DataFrame,
    phones: pd.DataFrame,
    design: StudyDesign,
    embedding: EmbeddingSettings,
    outliers: OutlierSettings,
    settings: FairnessProbeSettings,
) -> AudioControls:
    """Measure the compared speakers' recordings, with the tokens and splits of every encoder."""
    if design.splits.empty:
        return AudioControls()
    tokens = select_rows(utterances, phones, embedding).phones
    tokens = tokens[tokens.speaker.isin(design.members.speaker)].reset_index(drop=True)
    rows, spans = tokens.groupby("utterance").indices, tokens[["start", "end"]].to_numpy()
    by_id = utterances.set_index("utterance")
    features = np.zeros((1, len(tokens), MEL_BAND_COUNT), np.float32)

    def measure_utterance(name: str) -> dict[str, object]:
        speaker, audio, start, end = by_id.loc[name, ["speaker", "audio", "start", "end"]]
        power = compute_power_spectrogram(read_audio(audio, start, end))
        views = pool_log_mel(power, start, spans[rows[name]], np.empty(0))
        features[0, rows[name]] = views["normalised"]
        return {"utterance": name, "speaker": speaker, **estimate_recording_conditions(power)}

    conditions = pd.DataFrame(map_jobs(measure_utterance, list(rows), "Measuring the recordings"))
    with tempfile.TemporaryDirectory() as name:
        directory, metadata = (
            Path(name),
            {"format": FORMAT_VERSION, "model": "log-mel", "layers": 1},
        )
        np.save(directory / "normalised.npy", features)
        tokens.to_parquet(directory / "phones.parquet")
        (directory / METADATA_FILE_NAME).write_text(json.dumps(metadata))
        vectors = PhoneVectors(Embeddings(directory), design.phonemes.phone, outliers)
        job = partial(_decompose_variable, vectors, design, settings)
        tables = map_jobs(job, list(design.splits.variable.unique()), "Probing log-mel features")
        return AudioControls(conditions, pd.concat(tables, ignore_index=True))


def _decompose_variable(
    vectors: PhoneVectors, design: StudyDesign, settings: FairnessProbeSettings, variable: str
) -> pd.DataFrame:
    reader = limit_token_reader(vectors.create_reader(0), settings.tokens)
    splits, phonemes = design.splits[design.splits.variable == variable], vectors.phonemes
    probes = fit_probe_grid(reader, splits, len(phonemes), settings.strengths, groups=[]).probes
    strata, reference = (
        TokenStrata.from_phones(vectors.store.phones),
        design.get_reference(variable),
    )
    parts = decompose_gaps(reader, strata, splits, reference, phonemes, probes)
    return parts[parts.phone == ""].assign(variable=variable)
