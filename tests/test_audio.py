"""Tests of audio formats, and of files whose header is wrong."""

import numpy as np
import pytest
import soundfile

from phonoprobe.audio import SAMPLE_RATE, count_channels, read_audio, read_duration
from phonoprobe.corpora.reader_registry import read_manifest
from phonoprobe.corpora.recordings import check_recordings
from phonoprobe.errors import UserError
from tests.corpora.fixtures import encode_audio, write_audio

TIME = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
SWEEP = (0.3 * np.sin(2 * np.pi * (200 * TIME + 150 * TIME**2))).astype("f4")
# A variable bit rate starts high on the noise, so a length estimated from it is too short.
NOISE_THEN_SWEEP = np.r_[np.random.default_rng(0).uniform(-0.5, 0.5, 4000), SWEEP[4000:]]
CODECS = {"m4a": "aac", "opus": "libopus", "webm": "libopus", "wv": "wavpack", "mp4": "alac"}


def write_recording(directory, suffix):
    path = directory / f"a.{suffix}"
    if suffix in CODECS:
        return encode_audio(path, SWEEP, CODECS[suffix])
    soundfile.write(path, SWEEP, SAMPLE_RATE, format="NIST" if suffix == "sph" else None)
    return path


def check_directory(directory, decode=True):
    return check_recordings(read_manifest(directory), decode)


@pytest.mark.parametrize("suffix", [*CODECS, "ogg", "sph", "aiff"])
def test_read_audio_decodes_span_of_other_formats(suffix, tmp_path):
    path = write_recording(tmp_path, suffix)
    error = read_audio(path, 1, 2) - SWEEP[SAMPLE_RATE : 2 * SAMPLE_RATE]
    assert error.std() < 0.2 * SWEEP.std()
    assert check_directory(tmp_path).utterances.end.item() == pytest.approx(4, abs=0.07)


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mp3", "libmp3lame"), ("flac", "flac"), ("wav", "pcm_s16le"), ("webm", "libopus")],
)
def test_check_recordings_measures_file_without_length(suffix, codec, decode, tmp_path):
    options = {"flags": "+qscale", "global_quality": "472"} if suffix == "mp3" else None
    path = encode_audio(tmp_path / f"a.{suffix}", NOISE_THEN_SWEEP, codec, suffix, False, options)
    assert check_directory(tmp_path, decode).utterances.end.item() == pytest.approx(4, abs=0.12)
    assert len(read_audio(path)) / SAMPLE_RATE == pytest.approx(4, abs=0.12)


@pytest.mark.parametrize("declared_size", [0, 32_000])
def test_read_audio_reads_past_stale_wav_header(declared_size, tmp_path):
    path = write_recording(tmp_path, "wav")
    expected, content = read_audio(path), path.read_bytes()
    path.write_bytes(content[:40] + declared_size.to_bytes(4, "little") + content[44:])
    assert np.array_equal(read_audio(path), expected)


def test_read_audio_ignores_trailing_wav_chunk(tmp_path):
    path = write_recording(tmp_path, "wav")
    expected = soundfile.read(path, dtype="float32")[0]
    path.write_bytes(path.read_bytes() + b"id3 " + (9000).to_bytes(4, "little") + b"x" * 9000)
    assert np.array_equal(read_audio(path), expected)


def test_read_duration_covers_concatenated_mp3_files(tmp_path):
    path = encode_audio(tmp_path / "a.mp3", SWEEP, "libmp3lame")
    path.write_bytes(path.read_bytes() * 2)
    assert read_duration(str(path)) == pytest.approx(8, abs=0.25)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "sph", "aiff", "ogg", "opus", "webm"])
def test_check_recordings_reports_truncated_file(suffix, tmp_path):
    path = write_recording(tmp_path, suffix)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    dropped = check_directory(tmp_path).dropped
    assert dropped.reason.item().startswith("truncated")
    assert path.name in dropped.detail.item()


@pytest.mark.parametrize("suffix", ["wav", "ogg"])
def test_read_audio_selects_channel(suffix, tmp_path):
    soundfile.write(path := tmp_path / f"a.{suffix}", np.c_[SWEEP * 0, SWEEP], SAMPLE_RATE)
    assert count_channels(str(path)) == 2
    assert read_audio(f"{path}#channel=1").std() < 0.01
    assert (read_audio(f"{path}#channel=2", 0, 3) - SWEEP[: 3 * SAMPLE_RATE]).std() < 0.03
    with pytest.raises(UserError, match="fewer channels"):
        read_audio(f"{path}#channel=3")


def test_read_audio_does_not_follow_playlist(tmp_path):
    write_audio(tmp_path / "other.wav", SWEEP)
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(UserError, match="cannot be read as audio"):
        read_audio(tmp_path / "a.m4a")
