"""Stores with only some rows, in 8 bits, and forward passes that several taps share."""

import numpy as np
import pandas as pd
import pytest

from phonoprobe import compute_knn_distances, load_embeddings
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.embeddings import embedder, quantization, writer
from phonoprobe.embeddings.extraction import StoreRequest, embed_corpus
from phonoprobe.embeddings.store import VIEW_TABLES
from phonoprobe.errors import UserError
from tests.embeddings.test_extraction import SETTINGS, create_corpus
from tests.encoders.stub_checkpoints import save_stub_checkpoint

# Each of the four utterances has five phones and five frames. None of these is in the third.
ROWS = {"plain": [1, 2, 7, 19], "normalised": [0, 2, 5, 6, 18], "frame": [4, 15], "utterance": [1]}
ROW_TABLE = pd.DataFrame([(v, row) for v in ROWS for row in ROWS[v]], columns=["view", "row"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(save_stub_checkpoint("parakeet-ctc", tmp_path_factory.mktemp("model")))


@pytest.fixture
def embed(tmp_path):
    tables = create_corpus(tmp_path, [1.0] * 4)

    def embed_store(name, entry, **options):
        embed_corpus(*tables, entry, SETTINGS, tmp_path / name, **options)
        return load_embeddings(tmp_path / name)

    return embed_store


@pytest.fixture
def read_paths(monkeypatch):
    read_audio, paths = embedder.read_audio, []
    monkeypatch.setattr(
        embedder, "read_audio", lambda path, *span: paths.append(path) or read_audio(path, *span)
    )
    return paths


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_compact_store_matches_whole_store_within_half_a_step(embed, model, monkeypatch, precision):
    monkeypatch.setattr(quantization, "CHUNK_ELEMENT_COUNT", 1)
    entry = EncoderEntry(model=model, precision=precision)
    whole, compact = embed("whole", entry), embed("compact", entry, rows=ROW_TABLE)
    assert (whole.metadata["format"], compact.metadata["format"]) == (1, 2)
    for view, rows in ROWS.items():
        assert compact.get_stored_rows(view).tolist() == rows
        for layer in range(whole.n_layers):
            expected = whole.layer(layer, view, rows[::-1])
            tolerance = np.ptp(expected, axis=0) / 510 + 1e-6 * np.abs(expected).max(axis=0)
            errors = np.abs(compact.layer(layer, view, rows[::-1]) - expected)
            assert (errors <= (0 if precision == "float32" else tolerance)).all()
    byte_count = 0
    for view in VIEW_TABLES:
        with np.load(compact.directory / f"{view}.npz") as layout:
            byte_count += sum(layout[key].nbytes for key in layout if key != "is_stored")
        byte_count += np.load(compact.directory / f"{view}.npy").nbytes
    shape = compact.n_layers, compact.metadata["width"], embedder.get_storage_dtype(entry)
    assert byte_count == writer.compute_compact_size({v: len(ROWS[v]) for v in ROWS}, *shape)


def test_layer_rejects_rows_that_are_not_stored(embed, model):
    store = embed("compact", EncoderEntry(model=model), rows=ROW_TABLE.query("view == 'plain'"))
    for view, rows in [("plain", None), ("plain", [1, 3]), ("plain", [-2]), ("frame", [4])]:
        with pytest.raises(UserError, match="get_stored_rows"):
            store.layer(1, view, rows)
    np.testing.assert_array_equal(store.layer(1, rows=[-1]), store.layer(1, rows=[19]))


def test_embed_corpus_skips_unread_recording_without_head(embed, model, read_paths):
    embed("tap", EncoderEntry(model=model, tap="attention"), rows=ROW_TABLE)
    assert sorted(path[-5:] for path in read_paths) == ["0.wav", "1.wav", "3.wav"]


def test_embed_corpus_shares_forward_pass_between_taps(embed, model, read_paths, tmp_path):
    taps = ("block", "attention", "convolution")
    entries = {tap: EncoderEntry(model=model, tap=tap) for tap in taps}
    rows = {"block": None, "attention": ROW_TABLE, "convolution": ROW_TABLE[2:]}
    requests = [StoreRequest(entries[tap], tmp_path / tap, rows[tap]) for tap in taps]
    # The last call asks for a tap that is already finished.
    for tap, other_taps in zip(
        taps[:1] + taps[:0:-1], [requests[1:], [], requests[2:]], strict=True
    ):
        embed(tap, entries[tap], rows=rows[tap], other_taps=other_taps)
    assert len(read_paths) == 4
    assert not list(tmp_path.glob(".*partial"))
    for tap in taps:
        expected = embed(f"single-{tap}", entries[tap], rows=rows[tap]).directory
        for path in expected.iterdir():
            assert (tmp_path / tap / path.name).read_bytes() == path.read_bytes()


def test_embed_corpus_resumes_after_failed_quantization(embed, model, read_paths, monkeypatch):
    entry, quantized_paths = EncoderEntry(model=model), []

    def fail_on_second_array(source_path, destination_path):
        quantized_paths.append(source_path)
        if len(quantized_paths) == 2:
            raise OSError("No space left on device")
        return quantization.quantize_array(source_path, destination_path)

    monkeypatch.setattr(writer, "quantize_array", fail_on_second_array)
    with pytest.raises(OSError, match="No space"):
        embed("resumed", entry, rows=ROW_TABLE)
    read_paths.clear()
    resumed = embed("resumed", entry, rows=ROW_TABLE)
    assert not read_paths
    for path in embed("uninterrupted", entry, rows=ROW_TABLE).directory.iterdir():
        assert (resumed.directory / path.name).read_bytes() == path.read_bytes()


def test_compute_knn_distances_rejects_compact_store(embed, model):
    store = embed("compact", EncoderEntry(model=model), rows=ROW_TABLE)
    with pytest.raises(UserError, match="Pass an array"):
        compute_knn_distances(store, store.phones.phone)
