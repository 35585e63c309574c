"""The transcripts that `embed_corpus` decodes with a checkpoint's own head."""

import numpy as np
import pytest

from phonoprobe.audio import SAMPLE_RATE, read_audio
from phonoprobe.embeddings import embedder, writer
from phonoprobe.embeddings.corpus_language import is_english
from phonoprobe.embeddings.extraction import split_at_low_energy
from phonoprobe.embeddings.store import VIEW_TABLES
from phonoprobe.encoders.heads import whisper_decoder
from phonoprobe.encoders.inference import BATCH_SECONDS
from tests.embeddings.test_extraction import create_corpus, embed_tables
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.encoders.stub_recognizers import (
    save_ctc_recognizer,
    save_whisper_recognizer,
    transcribe_with_transformers,
)

ENGLISH, GERMAN = "Please call Stella, it's 5 o'clock.", "Bitte rufen Sie morgen früh zurück."


def decode_corpus(utterances, phones, directory, model):
    """Return the hypotheses in the order of `utterances`."""
    store = embed_tables(utterances, phones, directory, model=model, precision="float32")
    return store.hypotheses.set_index("utterance").text[utterances.utterance].tolist()


@pytest.mark.parametrize(
    ("text", "settings", "options"),
    [
        (ENGLISH, {}, {"language": "en"}),
        (GERMAN, {}, {"task": "transcribe"}),
        (ENGLISH, {"language": "german"}, {}),
        (ENGLISH, {"is_multilingual": False, "lang_to_id": None, "task_to_id": None}, {}),
    ],
)
def test_whisper_hypotheses_match_generate(tmp_path, text, settings, options):
    model = save_whisper_recognizer(tmp_path / "model", **settings)
    utterances, phones = create_corpus(tmp_path, [0.5, 12.0, 3.0, 30.0, 7.0])
    expected = transcribe_with_transformers(model, map(read_audio, utterances.audio), **options)
    assert len(set(expected)) > 1
    assert settings or len(set(map(len, expected))) > 1  # rows leave the batch at different steps
    assert decode_corpus(utterances.assign(text=text), phones, tmp_path / "out", model) == expected


@pytest.mark.parametrize("batch_seconds", [0, 4])
@pytest.mark.parametrize("family", ["wav2vec2", "hubert", "data2vec", "w2v-bert", "parakeet-ctc"])
def test_ctc_hypotheses_match_transformers(tmp_path, monkeypatch, family, batch_seconds):
    monkeypatch.setitem(BATCH_SECONDS, "cpu", batch_seconds)
    model = save_ctc_recognizer(family, tmp_path / "model")
    utterances, phones = create_corpus(tmp_path, [0.64, 2.0, 0.9])
    expected = transcribe_with_transformers(model, map(read_audio, utterances.audio))
    assert all(expected)
    assert decode_corpus(utterances, phones, tmp_path / "out", model) == expected


@pytest.mark.network
@pytest.mark.integration
@pytest.mark.parametrize(
    ("model", "options"),
    [("openai/whisper-tiny", {"language": "en"}), ("facebook/wav2vec2-base-960h", {})],
)
def test_pretrained_hypotheses_match_transformers(tmp_path, real_corpora, model, options):
    paths = sorted(real_corpora.glob("cmu-arctic/*/wav/arctic_a0005.wav"))[:2]
    waveforms = list(map(read_audio, paths))
    utterances, phones = create_corpus(tmp_path, [len(w) / SAMPLE_RATE for w in waveforms])
    utterances = utterances.assign(audio=list(map(str, paths)), text=ENGLISH)
    expected = transcribe_with_transformers(model, waveforms, **options)
    assert all("forget" in text.lower() for text in expected)
    assert decode_corpus(utterances, phones, tmp_path / "out", model) == expected


def test_embed_corpus_decodes_unaligned_and_long_utterances_whole(tmp_path):
    model = save_ctc_recognizer("wav2vec2", tmp_path / "model")
    utterances, phones = create_corpus(tmp_path, [65.0, 1.0, 0.01, 2.0])
    actual = decode_corpus(utterances, phones[phones.utterance == "1"], tmp_path / "out", model)
    long, short, _, unaligned = map(read_audio, utterances.audio)
    chunks = [long[start:end] for start, end in split_at_low_energy(long, 30 * SAMPLE_RATE)]
    *parts, short_text, unaligned_text = transcribe_with_transformers(
        model, [*chunks, short, unaligned]
    )
    assert [actual[0], actual[1], actual[3]] == [" ".join(parts), short_text, unaligned_text]


def test_split_at_low_energy_cuts_in_pauses():
    waveform = np.random.default_rng(0).normal(0, 0.1, 70 * SAMPLE_RATE)
    for second in (22, 47):
        waveform[second * SAMPLE_RATE :][: SAMPLE_RATE // 2] *= 0.01
    starts, ends = np.array(split_at_low_energy(waveform, 30 * SAMPLE_RATE)).T / SAMPLE_RATE
    assert (starts[0], *starts[1:], 70) == (0, *ends)
    assert starts[1:] == pytest.approx([22.25, 47.25], abs=0.2)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_decoding_leaves_vectors_bit_identical(tmp_path, precision):
    entry = {"model": save_whisper_recognizer(tmp_path / "model"), "precision": precision}
    utterances, phones = create_corpus(tmp_path, [0.5, 6.0, 2.0])
    phones = phones[phones.utterance != "2"]
    decoded = embed_tables(utterances, phones, tmp_path / "decoded", **entry)
    (entry["model"] / "tokenizer.json").unlink()
    undecoded = embed_tables(utterances, phones, tmp_path / "undecoded", **entry)
    assert (len(decoded.hypotheses), undecoded.hypotheses) == (3, None)
    for view in VIEW_TABLES:
        files = [store.directory / f"{view}.npy" for store in (decoded, undecoded)]
        assert files[0].read_bytes() == files[1].read_bytes()


@pytest.mark.parametrize("entry", [{"weights": "random"}, {"tap": "attention"}, None])
def test_embed_corpus_writes_no_hypotheses_without_trained_head(tmp_path, entry):
    model = tmp_path / "model"
    if entry is None:
        save_stub_checkpoint("wavlm-base", model)
    else:
        save_ctc_recognizer("wav2vec2-conformer", model)
    corpus = create_corpus(tmp_path, [1.0])
    assert embed_tables(*corpus, tmp_path / "out", model=model, **entry or {}).hypotheses is None


def test_embed_corpus_resumes_with_hypotheses(tmp_path, monkeypatch):
    monkeypatch.setitem(whisper_decoder.MAX_BATCH_SIZE, "cpu", 2)
    monkeypatch.setattr(writer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
    model = save_whisper_recognizer(tmp_path / "model")
    utterances, phones = create_corpus(tmp_path, [4.0, 0.5, 9.0, 2.0])
    phones = phones[phones.utterance != "0"]
    expected = decode_corpus(utterances, phones, tmp_path / "uninterrupted", model)
    read_paths = []

    def read_until_interrupted(path, *span):
        read_paths.append(path)
        if len(read_paths) == 4:
            raise KeyboardInterrupt
        return read_audio(path, *span)

    monkeypatch.setattr(embedder, "read_audio", read_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        decode_corpus(utterances, phones, tmp_path / "out", model)
    assert decode_corpus(utterances, phones, tmp_path / "out", model) == expected
    assert len(read_paths) == 5


@pytest.mark.parametrize("text", [GERMAN, "Por favor, llama mañana temprano", "请打电话", "", "12"])
def test_is_english_rejects_other_text(text):
    assert is_english([ENGLISH])
    assert not is_english([text])
