"""Reading of stores, including one written by the first release (format 1)."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from phonoprobe import load_embeddings
from phonoprobe.errors import UserError

RELEASED_STORE = Path(__file__).parent / "released" / "embeddings-format-1"
EXPECTED = json.loads((RELEASED_STORE.parent / "expected.json").read_text())


def test_load_embeddings_reads_format_1():
    store = load_embeddings(str(RELEASED_STORE))
    assert store.phones.phone.to_list() == EXPECTED["phones"]
    assert store.n_layers == EXPECTED["n_layers"]
    for view, expected in EXPECTED["layer_norms"].items():
        actual = [np.linalg.norm(store.layer(k, view)) for k in range(store.n_layers)]
        assert actual == pytest.approx(expected, abs=1e-3)
    assert len(store.utterances) == len(store.layer(0, "utterance"))
    assert len(store.frames) == len(store.layer(0, "frame"))


def test_speakers_reads_table_or_derives_ids(tmp_path):
    expected = pd.read_parquet(RELEASED_STORE / "speakers.parquet")
    pd.testing.assert_frame_equal(load_embeddings(RELEASED_STORE).speakers, expected)
    shutil.copytree(RELEASED_STORE, tmp_path / "store", ignore=shutil.ignore_patterns("speakers.*"))
    actual = load_embeddings(tmp_path / "store").speakers
    assert actual.to_dict("list") == {"speaker": expected.speaker.to_list()}


def test_load_embeddings_rejects_newer_format(tmp_path):
    (tmp_path / "embeddings.json").write_text('{"format": 3}')
    with pytest.raises(UserError, match="newer format"):
        load_embeddings(tmp_path)


def test_layer_converts_every_finite_float16_exactly(tmp_path):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)].reshape(1, -1, 2)
    np.save(tmp_path / "plain.npy", values)
    (tmp_path / "embeddings.json").write_text(json.dumps({"format": 1, "layers": 1, "units": [3]}))
    np.testing.assert_array_equal(load_embeddings(tmp_path).layer(0), values[0].astype("f4") * 3)
