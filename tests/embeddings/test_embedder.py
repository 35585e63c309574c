"""Embedding of short phones and of non-finite states, with stub checkpoints."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from safetensors.torch import load_file, save_file

from phonoprobe.config.params import read_default_params
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings.extraction import embed_corpus
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.embeddings.store import Embeddings
from phonoprobe.errors import UserError
from tests.encoders.stub_checkpoints import save_stub_checkpoint
from tests.encoders.stub_weights import WAVEFORM


def embed_short_phones(model, directory):
    """Embed nine 61 ms phones, up to the end of the audio. Each middle third exceeds 20 ms."""
    soundfile.write(directory / "clip.wav", WAVEFORM, 16_000)
    edges = len(WAVEFORM) / 16_000 - 0.061 * np.arange(9, -1, -1)
    utterances = pd.DataFrame({"utterance": ["u"], "speaker": "s", "text": "ah"}).assign(
        audio=str(directory / "clip.wav"), start=0.0, end=edges[-1]
    )
    phones = pd.DataFrame({"start": edges[:-1], "end": edges[1:]}).assign(
        utterance="u", phone="AA", word="ah", word_index=0
    )
    settings = read_default_params("embedding", EmbeddingSettings)
    embed_corpus(utterances, phones, EncoderEntry(model=str(model)), settings, directory / "out")
    return Embeddings(directory / "out")


@pytest.mark.parametrize(
    ("family", "stride_ms", "nearest_frame_count"),
    [("granite", 20, 0), ("loquacious", 40, 4), ("nemo-parakeet", 80, 6)],
)
def test_embed_corpus_uses_and_counts_nearest_frames_for_short_phones(
    tmp_path, family, stride_ms, nearest_frame_count
):
    embeddings = embed_short_phones(save_stub_checkpoint(family, tmp_path / "model"), tmp_path)
    assert embeddings.metadata["stride_ms"] == stride_ms
    assert embeddings.metadata["nearest_frame_share"] == pytest.approx(
        nearest_frame_count / 9, abs=1e-3
    )
    vectors = embeddings.layer(embeddings.n_layers - 1, "normalised")
    assert len(vectors) == 9
    assert (np.linalg.norm(vectors, axis=1) > 0).all()


def test_embed_corpus_rejects_nonfinite_states(tmp_path):
    path = save_stub_checkpoint("wavlm-large", tmp_path / "model") / "model.safetensors"
    weights = load_file(path)
    name = "encoder.layers.2.final_layer_norm.weight"
    save_file(weights | {name: weights[name] * np.nan}, path)
    with pytest.raises(UserError, match="not finite"):
        embed_short_phones(path.parent, tmp_path)
    assert not (tmp_path / "out" / "embeddings.json").exists()
