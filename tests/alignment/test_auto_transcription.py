import numpy as np
import pytest

from phonoprobe.alignment import auto_transcription as transcription
from phonoprobe.alignment.corpus_alignment import validate_alignment_requirements
from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.text import tokenize_transcript
from tests.alignment.samples import (
    SENTENCES,
    SETTINGS,
    create_utterances,
    run_alignment,
    synthesize_text,
    write_textgrid,
)


@pytest.fixture
def untranscribed(tmp_path):
    return create_utterances(
        tmp_path, *({"waveform": synthesize_text(text)[0]} for text in SENTENCES[:2])
    )


@pytest.mark.integration
@pytest.mark.network
def test_transcribe_handles_only_empty_transcripts_without_truncation(tmp_path, monkeypatch):
    monkeypatch.setenv("PHONOPROBE_WORKERS", "2")
    monkeypatch.setattr(transcription, "BATCH_SIZE", 1)
    pause = np.zeros(9 * SAMPLE_RATE, np.float32)
    long_waveform = np.concatenate(
        [part for text in SENTENCES for part in (pause, synthesize_text(text)[0])][1:]
    )
    utterances = create_utterances(
        tmp_path,
        {"waveform": synthesize_text(SENTENCES[3])[0], "text": " - ", "speaker": "bo"},
        {"text": SENTENCES[1]},
        {"textgrid": write_textgrid(tmp_path / "a.TextGrid")},
        {"waveform": long_waveform},
    )
    tables = run_alignment(utterances, tmp_path)
    transcribed = tables.transcribed
    assert transcribed[["utterance", "speaker"]].values.tolist() == [["u9", "bo"], ["u6", "ann"]]
    assert tokenize_transcript(transcribed.text[0]) == SENTENCES[3].split()
    assert tokenize_transcript(transcribed.text[1])[:3] == ["she", "took", "the"]
    last = tables.phones.iloc[-1]
    assert last.word == "sheep"
    assert last.end > len(long_waveform) / SAMPLE_RATE - 1 > 30


def test_transcribe_records_empty_result_as_dropped(tmp_path, untranscribed, monkeypatch):
    texts = iter(["", SENTENCES[1]])
    monkeypatch.setattr(transcription, "load_whisper", lambda name: lambda waveform: next(texts))
    tables = run_alignment(untranscribed, tmp_path)
    assert list(tables.transcribed.utterance) == ["u9", "u8"]
    dropped = tables.dropped[["utterance", "reason"]]
    assert dropped.values.tolist() == [["u9", "no speech was recognised"]]


def test_transcribe_resumes_after_interrupt(tmp_path, untranscribed, monkeypatch):
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
    monkeypatch.setattr(transcription, "BATCH_SIZE", 1)
    texts = [SENTENCES[0]]
    monkeypatch.setattr(transcription, "load_whisper", lambda name: lambda waveform: texts.pop())
    with pytest.raises(IndexError):
        run_alignment(untranscribed, tmp_path)
    texts.append(SENTENCES[1])
    assert list(run_alignment(untranscribed, tmp_path).transcribed.text) == SENTENCES[:2]


@pytest.mark.parametrize(
    ("config", "cause"), [('{"model_type": "wav2vec2"}', "is a wav2vec2 model"), ("", "neither")]
)
def test_validate_transcriber_applies_only_if_needed(tmp_path, untranscribed, config, cause):
    (tmp_path / "config.json").write_text(config)
    settings = SETTINGS.model_copy(update={"transcriber": str(tmp_path)})
    [error] = validate_alignment_requirements(untranscribed, "pocketsphinx", settings)
    assert cause in error
    assert "alignment.transcriber" in error
    assert (
        validate_alignment_requirements(
            untranscribed.assign(text="hello"), "pocketsphinx", settings
        )
        == []
    )
