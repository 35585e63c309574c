"""Extraction from audio files to a store, with pretrained and stub checkpoints."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers

import phonoprobe
from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings import embedder, extraction, writer
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import VIEW_TABLES
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.encoders.inference import BATCH_SECONDS, EncoderRunner
from phonoprobe.encoders.registry import load_encoder
from phonoprobe.errors import UserError
from tests.encoders.stub_checkpoints import save_stub_checkpoint

SETTINGS = read_default_params("embedding", EmbeddingSettings).model_copy(
    update={"tokens_per_phoneme": None}
)


def create_corpus(directory, lengths):
    """Write amplitude-modulated noise, with a 150 ms phone every 200 ms."""
    utterances, phones = [], []
    for index, seconds in enumerate(lengths):
        noise = np.random.default_rng(index).normal(0, 0.1, int(seconds * 16_000))
        path = directory / f"{index}.wav"
        soundfile.write(path, noise * np.sin(np.arange(len(noise)) / 900), 16_000)
        utterances.append((str(index), "s", "", str(path), 0.0, seconds))
        onsets = np.arange(0.011, seconds - 0.15, 0.2)
        phones += [(str(index), "AA", "ah", n, t, t + 0.15) for n, t in enumerate(onsets)]
    return (
        pd.DataFrame(utterances, columns=["utterance", "speaker", "text", "audio", "start", "end"]),
        pd.DataFrame(phones, columns=["utterance", "phone", "word", "word_index", "start", "end"]),
    )


def embed_tables(utterances, phones, output_directory, **entry):
    phones = phones[phones.utterance.isin(utterances.utterance)]
    entry = EncoderEntry(**entry | {"model": str(entry["model"])})
    extraction.embed_corpus(utterances, phones, entry, SETTINGS, output_directory)
    return phonoprobe.load_embeddings(output_directory)


@pytest.mark.parametrize("seconds", [0, 60])
@pytest.mark.parametrize("family", ["whisper", "wav2vec2", "wav2vec2-conformer", "parakeet-ctc"])
def test_embed_corpus_is_independent_of_other_utterances(tmp_path, monkeypatch, family, seconds):
    monkeypatch.setitem(BATCH_SECONDS, "cpu", seconds)
    model = save_stub_checkpoint(family, tmp_path / "model")
    utterances, phones = create_corpus(tmp_path, [0.4, 1.0, 3.0, 0.7])
    batched = embed_tables(utterances, phones, tmp_path / "batched", model=model)
    single = embed_tables(utterances[1:2], phones, tmp_path / "single", model=model)
    for layer in range(single.n_layers):
        for view in ("plain", "normalised"):
            batched_rows = batched.layer(layer, view)[batched.phones.utterance == "1"]
            np.testing.assert_array_equal(single.layer(layer, view), batched_rows)


def test_embed_corpus_matches_unbatched_result_for_mixed_lengths(tmp_path, monkeypatch):
    entry = {"model": save_stub_checkpoint("wav2vec2", tmp_path / "model"), "precision": "float32"}
    utterances, phones = create_corpus(tmp_path, [0.5, 3.0, 0.9, 0.7, 70.0, 2.9, 27.0, 0.6])
    stores = []
    for seconds in (0, 60):
        for device in BATCH_SECONDS:
            monkeypatch.setitem(BATCH_SECONDS, device, seconds)
        stores.append(embed_tables(utterances, phones, tmp_path / str(seconds), **entry))
    for view in VIEW_TABLES:
        np.testing.assert_allclose(*(store.layer(2, view) for store in stores), atol=1e-4)


def test_embed_corpus_names_nonfinite_recording_in_batch(tmp_path, monkeypatch):
    monkeypatch.setitem(BATCH_SECONDS, "cpu", 4)
    utterances, phones = create_corpus(tmp_path, [1.0] * 3)
    soundfile.write(utterances.audio[1], np.full(16_000, np.nan), 16_000, "FLOAT")
    with pytest.raises(UserError, match=r"1\.wav are not finite"):
        embed_tables(
            utterances,
            phones,
            tmp_path / "out",
            model=save_stub_checkpoint("wav2vec2", tmp_path / "m"),
        )


@pytest.mark.network
@pytest.mark.integration
def test_embed_corpus_matches_transformers_for_wav2vec2_base(tmp_path):
    name = "facebook/wav2vec2-base-960h"
    utterances, phones = create_corpus(tmp_path, [1.5])
    store = embed_tables(utterances, phones, tmp_path / "out", model=name, precision="float32")
    waveform = soundfile.read(utterances.audio[0], dtype="float32")[0]
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    with torch.no_grad():
        inputs = extractor(waveform, sampling_rate=16_000, return_tensors="pt")
        model = transformers.AutoModel.from_pretrained(name)
        states = model(**inputs, output_hidden_states=True).hidden_states
    assert store.n_layers == len(states) == 13
    centers = 0.0125 + 0.02 * np.arange(states[0].shape[1])
    for layer, state in enumerate(states):
        rows = [
            state[0, (centers >= p.start) & (centers < p.end)].mean(0) for p in phones.itertuples()
        ]
        np.testing.assert_allclose(store.layer(layer), np.stack(rows), atol=2e-3)
        assert np.isfinite(store.layer(layer, "normalised")).all()


def test_embed_corpus_aligns_audio_longer_than_thirty_seconds(tmp_path):
    model = save_stub_checkpoint("whisper", tmp_path / "model")
    utterances, phones = create_corpus(tmp_path, [65.0])
    before = embed_tables(utterances, phones, tmp_path / "before", model=model).layer(0)
    waveform = soundfile.read(utterances.audio[0])[0]
    waveform[int(63.45 * 16_000) : int(63.5 * 16_000)] = 0
    soundfile.write(utterances.audio[0], waveform, 16_000)
    change = np.abs(
        embed_tables(utterances, phones, tmp_path / "after", model=model).layer(0) - before
    )
    assert phones.start[change.sum(axis=1).argmax()] == pytest.approx(63.411)


def test_embed_corpus_scales_states_beyond_float16_range(tmp_path, monkeypatch):
    model = save_stub_checkpoint("parakeet-ctc", tmp_path / "model")
    run_batch = EncoderRunner.run_batch
    monkeypatch.setattr(
        EncoderRunner,
        "run_batch",
        lambda *args: ([1e9 * state for state in run_batch(*args)[0]], None),
    )
    utterances, phones = create_corpus(tmp_path, [1.0])
    exact = embed_tables(utterances, phones, tmp_path / "exact", model=model, precision="float32")
    half = embed_tables(utterances, phones, tmp_path / "half", model=model)
    largest = np.abs(exact.layer(1)).max()
    assert largest > 1e6
    np.testing.assert_allclose(half.layer(1), exact.layer(1), atol=0.05 * largest)


@pytest.mark.parametrize(("precision", "recomputed_count"), [("auto", 2), ("float32", 5)])
def test_embed_corpus_resumes_unless_settings_changed(
    tmp_path, monkeypatch, precision, recomputed_count
):
    model = save_stub_checkpoint("wav2vec2", tmp_path / "model")
    utterances, phones = create_corpus(tmp_path, [1.0] * 5)
    uninterrupted = embed_tables(
        utterances, phones, tmp_path / "uninterrupted", model=model, precision=precision
    )
    monkeypatch.setattr(writer, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
    read, read_paths = embedder.read_audio, []

    def read_until_killed(path, *span):
        read_paths.append(path)
        if len(read_paths) == 4:
            raise KeyboardInterrupt
        return read(path, *span)

    monkeypatch.setattr(embedder, "read_audio", read_until_killed)
    with pytest.raises(KeyboardInterrupt):
        embed_tables(utterances, phones, tmp_path / "out", model=model)
    with pytest.raises(UserError, match="holds no embeddings"):
        phonoprobe.load_embeddings(tmp_path / "out")
    resumed = embed_tables(utterances, phones, tmp_path / "out", model=model, precision=precision)
    assert len(read_paths) == 4 + recomputed_count
    for view in VIEW_TABLES:
        np.testing.assert_array_equal(resumed.layer(2, view), uninterrupted.layer(2, view))
    assert not list(tmp_path.glob(".*partial"))


@pytest.mark.network
def test_embed_corpus_seeds_and_labels_random_weights(tmp_path):
    utterances, phones = create_corpus(tmp_path, [1.0])
    trained, first, second = (
        embed_tables(
            utterances, phones, tmp_path / str(n), model="openai/whisper-tiny", weights=weights
        )
        for n, weights in enumerate(["trained", "random", "random"])
    )
    assert first.metadata["model"] == "openai/whisper-tiny-random"
    np.testing.assert_array_equal(first.layer(4), second.layer(4))
    assert abs(np.corrcoef(first.layer(4).ravel(), trained.layer(4).ravel())[0, 1]) < 0.3


@pytest.mark.parametrize(
    ("family", "convolution"), [("parakeet-ctc", "conv"), ("wav2vec2-conformer", "conv_module")]
)
def test_runner_taps_differ_by_convolution_output(tmp_path, family, convolution):
    checkpoint = find_checkpoint(str(save_stub_checkpoint(family, tmp_path)))
    encoder, residuals = load_encoder(checkpoint), []
    module = encoder.model.get_submodule(f"{encoder.blocks_path}.1.{convolution}")
    module.register_forward_hook(lambda _, __, output: residuals.append(output[0].numpy()))
    waveform = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    before = EncoderRunner(load_encoder(checkpoint), "float32", "attention")(waveform)
    after = EncoderRunner(encoder, "float32", "convolution")(waveform)
    assert np.abs(residuals[0]).max() > 0
    np.testing.assert_allclose(after[2] - before[2], residuals[0][: len(after[2])], atol=1e-5)


def test_runner_rejects_tap_for_transformer(tmp_path):
    encoder = load_encoder(find_checkpoint(str(save_stub_checkpoint("whisper", tmp_path))))
    with pytest.raises(UserError, match="no `tap: attention`"):
        EncoderRunner(encoder, "float32", "attention")
