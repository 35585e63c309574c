"""Tests that each speaker gets their own audio: channels and duplicate recordings."""

import json
import shutil

import numpy as np
import pytest
import soundfile

from phonoprobe.api.corpus import read_corpus
from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.corpora.reader_registry import read_manifest
from phonoprobe.corpora.recordings import check_recordings
from phonoprobe.errors import UserError
from tests.corpora.fixtures import encode_audio, write_audio, write_lines, write_textgrid
from tests.speech import synthesize_clip


def write_call(directory, spans, crosstalk=0.0):
    """Write a stereo file of noise, with the speaker of `spans[n]` on channel n."""
    samples = np.zeros((3 * SAMPLE_RATE, 2))
    for channel, (start, end) in enumerate(spans):
        noise = np.random.default_rng(channel).uniform(-0.4, 0.4, (end - start) * SAMPLE_RATE)
        samples[start * SAMPLE_RATE : end * SAMPLE_RATE, channel] = noise
    soundfile.write(directory / "call.wav", samples + crosstalk * samples[:, ::-1], SAMPLE_RATE)


def get_channels(path):
    rows = read_corpus(path).utterances
    return {row.speaker: row.audio.partition("#channel=")[2] for row in rows.itertuples()}


@pytest.mark.parametrize(
    ("spans", "crosstalk", "expected"),
    [
        ([(0, 2), (1, 3)], 0.1, {"ann": "1", "bob": "2"}),
        ([(0, 3), (1, 2)], 0.0, {"ann": "1", "bob": "2"}),
        ([(0, 1), (1, 3)], 0.8, {"ann": "", "bob": ""}),
    ],
)
@pytest.mark.parametrize("layout", ["folder", "table"])
def test_read_corpus_measures_channel_of_each_speaker(layout, spans, crosstalk, expected, tmp_path):
    write_call(tmp_path, spans, crosstalk)
    turns = {"bob": [(*spans[1], "hi there")], "ann": [(*spans[0], "oh hello")]}
    if layout == "folder":
        write_textgrid(tmp_path / "call.TextGrid", 3, turns)
    else:
        rows = [f"call.wav,{name},{turn[0]},{turn[1]}" for name, (turn,) in turns.items()]
        write_lines(tmp_path / "t.csv", ["audio,speaker,start,end", *rows])
    assert get_channels(tmp_path) == expected


def test_read_corpus_needs_tier_order_or_channel_for_equal_spans(tmp_path):
    write_call(tmp_path, [(0, 3), (0, 3)])
    write_textgrid(tmp_path / "call.TextGrid", 3, {"x": [(0, 3, "a b")], "y": [(0, 3, "c d")]})
    assert get_channels(tmp_path) == {"x": "1", "y": "2"}
    write_lines(tmp_path / "t.csv", ["audio,speaker", "call.wav,x", "call.wav,y"])
    with pytest.raises(UserError, match="give their channels in a column channel"):
        read_corpus(tmp_path)


@pytest.mark.parametrize("labels", [("0", "1"), ("1", "2"), ("A", "B"), ("left", "Right")])
def test_read_corpus_reads_channel_column(labels, tmp_path):
    write_call(tmp_path, [(0, 3), (0, 3)])
    rows = [f"call.wav,x,{labels[0]}", f"call.wav,y,{labels[1]}"]
    write_lines(tmp_path / "t.csv", ["audio,speaker,channel", *rows])
    expected = soundfile.read(tmp_path / "call.wav", dtype="float32")[0]
    assert np.array_equal(np.c_[*map(read_audio, read_corpus(tmp_path).utterances.audio)], expected)


def test_read_corpus_reports_ambiguous_channel(tmp_path, caplog):
    write_call(tmp_path, [(0, 1), (1, 3)])
    read_corpus(tmp_path)
    assert "different sound on each channel" in caplog.text
    write_lines(tmp_path / "t.csv", ["audio,speaker,channel", "call.wav,x,1"])
    with pytest.raises(UserError, match="Write left or right"):
        read_corpus(tmp_path)


def test_read_corpus_reads_kaldi_and_lhotse_channels(tmp_path):
    write_call(tmp_path, [(0, 3), (0, 3)])
    commands = [f"{n} sph2pipe -f wav -p -c {n} call.wav |" for n in (1, 2)]
    write_lines(tmp_path / "kaldi/wav.scp", commands)
    write_lines(tmp_path / "kaldi/utt2spk", ["1 x", "2 y"])
    assert get_channels(tmp_path / "kaldi") == {"x": "1", "y": "2"}
    recording = {"sources": [{"type": "file", "channels": [0, 1], "source": "call.wav"}]}
    supervisions = [
        {"id": name, "speaker": name, "start": 0, "duration": 3, "channel": channel}
        for channel, name in enumerate("yx")
    ]
    cut = {"id": "c", "start": 0, "recording": recording, "supervisions": supervisions}
    write_lines(tmp_path / "cuts.jsonl", [json.dumps(cut)])
    assert get_channels(tmp_path / "cuts.jsonl") == {"x": "2", "y": "1"}


@pytest.fixture
def original(tmp_path):
    """The first of four recordings of one sentence, each by its own speaker."""
    for speaker in range(4):
        write_audio(tmp_path / f"s{speaker}/1.wav", synthesize_clip(speaker, 0).wave)
    return synthesize_clip(0, 0).wave


COPY_WRITERS = {
    "wav": lambda path, _: shutil.copy(path.parent.parent / "s0/1.wav", path),
    "flac": lambda path, waveform: write_audio(path, np.pad(waveform * 0.3, 7777), 8000, 2),
    "mp3": lambda path, waveform: encode_audio(path, waveform, "libmp3lame", "mp3", False),
    "opus": lambda path, waveform: encode_audio(path, waveform, "libopus", options={"b": "16k"}),
}


@pytest.mark.parametrize("suffix", COPY_WRITERS)
def test_check_recordings_drops_audio_shared_by_two_speakers(suffix, original, tmp_path):
    COPY_WRITERS[suffix](tmp_path / f"s3/copy.{suffix}", original)
    manifest = check_recordings(read_manifest(tmp_path))
    assert manifest.utterances.utterance.tolist() == ["s1/1", "s2/1", "s3/1"]
    assert manifest.dropped.reason.str.contains("two speakers").tolist() == [True, True]
    assert all("s0/1.wav" in text and "s3/copy" in text for text in manifest.dropped.detail)


def test_read_corpus_keeps_first_copy_within_speaker(original, tmp_path):
    for index in (2, 3, 4):
        write_audio(tmp_path / f"s0/{index}.flac", original)
    corpus = read_corpus(tmp_path)
    assert corpus.dropped.utterance.tolist() == ["s0/2", "s0/3", "s0/4"]
    assert len(corpus.utterances) == 4
    assert check_recordings(read_manifest(tmp_path), keep_repeats=True).dropped.empty
