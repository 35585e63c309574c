import pickle

import numpy as np
import pytest

from phonoprobe.api.vectors import create_layer_reader
from phonoprobe.errors import UserError


@pytest.mark.parametrize(("shape", "layer_count"), [((5, 3), 1), ((2, 5, 3), 2)])
def test_create_layer_reader_reads_arrays_as_float32(shape, layer_count):
    array = np.arange(np.prod(shape)).reshape(shape)
    reader = pickle.loads(pickle.dumps(create_layer_reader(array.tolist())))
    assert (reader.layer_count, reader.row_count) == (layer_count, 5)
    last_layer = reader.read_layer(layer_count - 1)
    assert last_layer.dtype == np.float32
    np.testing.assert_array_equal(last_layer, array.reshape(-1, 5, 3)[-1])


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ("embeddings", "numeric array"),
        ([[1, 2], [3]], "numeric array"),
        ([1, 2], r"shape \(2,\)"),
        (np.zeros((0, 4)), r"shape \(0, 4\)"),
        ([[1, np.nan]], "NaN or infinite"),
    ],
)
def test_create_layer_reader_rejects_invalid_vectors(vectors, message):
    with pytest.raises(UserError, match=message):
        create_layer_reader(vectors)
