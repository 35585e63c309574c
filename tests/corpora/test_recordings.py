"""Tests of audio decoding and of recording validation."""

import numpy as np
import pytest
import soundfile

from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.corpora.manifest import DropLimitSettings
from phonoprobe.corpora.reader_registry import load_corpus, read_manifest
from phonoprobe.corpora.recordings import check_recordings
from phonoprobe.errors import UserError
from tests.corpora.fixtures import (
    create_tone_clips,
    synthesize_tone,
    write_audio,
    write_corpus,
    write_lines,
)

DROP_LIMIT = DropLimitSettings(max_share=0.2)
TIME = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
SWEEP = (0.3 * np.sin(2 * np.pi * (200 * TIME + 300 * TIME**2))).astype("f4")


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 44_100, 48_000])
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_read_audio_decodes_every_format(suffix, rate, channels, tmp_path):
    write_audio(tmp_path / f"a.{suffix}", SWEEP, rate, channels)
    waveform = read_audio(tmp_path / f"a.{suffix}")
    assert waveform.shape == SWEEP.shape
    error = (waveform - SWEEP)[1000:-1000].std() / SWEEP.std()  # a one-sample shift gives 0.3
    assert error < (0.1 if suffix == "mp3" else 0.001)
    row = load_corpus(tmp_path, DROP_LIMIT).utterances.iloc[0]
    assert (row.rate, row.end) == (rate, pytest.approx(2))


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_read_audio_span_equals_slice(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    write_audio(path, SWEEP)
    expected = read_audio(path)[SAMPLE_RATE : SAMPLE_RATE * 3 // 2]
    assert np.abs(read_audio(path, 1.0, 1.5) - expected).max() < 1e-4


def test_read_audio_averages_channels(tmp_path):
    soundfile.write(
        tmp_path / "a.wav", np.outer(synthesize_tone(), [0, 0, 0, 0, 1, 2]), SAMPLE_RATE
    )
    assert read_audio(tmp_path / "a.wav") == pytest.approx(synthesize_tone() / 2, abs=1e-4)


def test_check_recordings_reports_each_reason(tmp_path):
    write_audio(tmp_path / "valid.wav", synthesize_tone(1))
    write_audio(tmp_path / "silent.wav", synthesize_tone() * 0)
    write_audio(tmp_path / "short.wav", synthesize_tone(0.02))
    write_audio(
        tmp_path / "truncated.flac", np.random.default_rng(0).uniform(-1, 1, 3 * SAMPLE_RATE)
    )
    (tmp_path / "truncated.flac").write_bytes((tmp_path / "truncated.flac").read_bytes()[:30_000])
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "nan.wav", synthesize_tone() * np.nan, SAMPLE_RATE, "FLOAT")
    soundfile.write(tmp_path / "long.wav", np.full(31 * 60 * 10, 0.1), 10)
    soundfile.write(tmp_path / "seven_hours.wav", np.full(7 * 3600, 0.1), 1)
    reasons = {
        "missing.wav,,": "not found",
        "silent.wav,,": "silent",
        "short.wav,,": "shorter than",
        "truncated.flac,,": "truncated",
        "text.wav,,": "not readable",
        "nan.wav,,": "not numbers",
        "long.wav,,": "limit of 30 minutes",
        "seven_hours.wav,0,10": "limit of 6 hours",
        "valid.wav,0.5,9": "ends after",
        "valid.wav,5,": "starts after",
    }
    rows = ["speaker,audio,start,end", *(f"s,{row}" for row in reasons), "s,valid.wav,0,1.2"]
    write_lines(tmp_path / "t.csv", rows)
    manifest = check_recordings(read_manifest(tmp_path))
    assert manifest.utterances.end.tolist() == [1.0]
    for number, (row, reason) in enumerate(
        zip(manifest.dropped.itertuples(), reasons.values(), strict=True), 2
    ):
        assert reason in row.reason
        assert f"t.csv, row {number}" in row.detail


def test_load_corpus_enforces_drop_limit(tmp_path, caplog):
    write_corpus("table", tmp_path, create_tone_clips(2, 2))
    (tmp_path / "audio/000-0.wav").unlink()
    assert len(load_corpus(tmp_path, DROP_LIMIT).utterances) == 3
    assert "000-0.wav (recordings.csv, row 2): recording not found" in caplog.text
    (tmp_path / "audio/000-1.wav").unlink()
    with pytest.raises(UserError, match="2 of 4 utterances are unusable"):
        load_corpus(tmp_path, DROP_LIMIT)


def test_load_corpus_checksums_change_with_files(tmp_path):
    original = load_corpus(
        write_corpus("table", tmp_path, create_tone_clips(1, 2)), DROP_LIMIT
    ).utterances
    textgrid_path = tmp_path / "audio/000-0.TextGrid"
    textgrid_path.write_text(textgrid_path.read_text().replace("IY1", "IH1"))
    write_audio(tmp_path / "audio/000-1.wav", synthesize_tone(frequency=999))
    changed = load_corpus(tmp_path, DROP_LIMIT).utterances != original
    assert [list(row.index[row]) for _, row in changed.iterrows()] == [
        ["textgrid_checksum"],
        ["checksum"],
    ]
