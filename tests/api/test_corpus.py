"""Tests of `read_corpus` and `align_corpus`."""

from pathlib import Path

import pandas as pd
import pytest

from phonoprobe.api.corpus import align_corpus, read_corpus
from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.errors import UserError
from tests.corpora.fixtures import create_tone_clips, write_corpus, write_lines


@pytest.mark.parametrize("layout", ["table", "folder", "kaldi"])
def test_read_corpus_paths_stay_valid_after_directory_change(layout, tmp_path, monkeypatch):
    write_corpus(layout, tmp_path / "corpus", create_tone_clips(2, 2))
    monkeypatch.chdir(tmp_path)
    corpus = read_corpus("corpus")
    monkeypatch.chdir(tmp_path.parent)
    assert [len(read_audio(path)) for path in corpus.utterances.audio] == [SAMPLE_RATE // 2] * 4
    assert sorted(corpus.speakers.gender) == ["female", "male"]


def test_read_corpus_skips_unusable_recording(tmp_path, caplog):
    write_corpus("table", tmp_path, create_tone_clips(2, 2))
    (tmp_path / "audio/000-0.wav").unlink()
    corpus = read_corpus(tmp_path)
    assert len(corpus.utterances) == 3
    assert corpus.dropped.reason.tolist() == ["recording not found"]
    assert "row 2): recording not found" in caplog.text


def test_read_corpus_rejects_invalid_path(tmp_path):
    with pytest.raises(UserError, match="no corpus at"):
        read_corpus(tmp_path / "missing")
    with pytest.raises(UserError, match="path must be a str or a Path, not DataFrame"):
        read_corpus(pd.DataFrame())


def test_align_corpus_reads_textgrids_and_writes_no_files(tmp_path, monkeypatch):
    write_corpus("table", tmp_path / "corpus", create_tone_clips(1, 2))
    monkeypatch.chdir(tmp_path)
    corpus = read_corpus("corpus")
    monkeypatch.chdir("corpus")
    expected_files = sorted(tmp_path.rglob("*"))
    phones = align_corpus(corpus)
    assert phones.to_dict("list") == {
        "utterance": ["audio/000-0.wav"] * 2 + ["audio/000-1.wav"] * 2,
        "phone": ["S", "IY", "T", "IY"],
        "word": ["see", "see", "tea", "tea"],
        "word_index": [0] * 4,
        "start": [0.1, 0.2] * 2,
        "end": [0.2, 0.4] * 2,
    }
    assert align_corpus(Path()).equals(phones)
    assert sorted(tmp_path.rglob("*")) == expected_files


def test_align_corpus_aligns_transcript_and_logs_unknown_word(real_corpora, tmp_path, caplog):
    audio = next((real_corpora / "cmu-arctic").rglob("arctic_a0001.wav"))
    text = "Author of the danger trail Philip zzyxq etcetera"
    write_lines(tmp_path / "corpus.csv", ["audio,speaker,text", f"{audio},s,{text}"])
    phones = align_corpus(read_corpus(tmp_path / "corpus.csv"))
    assert phones.phone[phones.word == "danger"].tolist() == ["D", "EY", "N", "JH", "ER"]
    assert phones.start.is_monotonic_increasing
    assert "zzyxq" not in set(phones.word)
    assert "Not aligned" in caplog.text


def test_align_corpus_rejects_invalid_arguments(tmp_path):
    with pytest.raises(UserError, match=r"aligner must be one of .*'mfa'.*, not 'kaldi'"):
        align_corpus(tmp_path, aligner="kaldi")
    with pytest.raises(UserError, match="corpus must be a path or the result of read_corpus"):
        align_corpus(pd.DataFrame())
