"""Validation of the `vectors` argument of the public functions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phonoprobe.embeddings.store import VIEW_TABLES, Embeddings, View
from phonoprobe.errors import UserError

Vectors = Embeddings | ArrayLike


@dataclass(frozen=True)
class LayerReader:
    """Uniform access to an `Embeddings` or an array.

    Attributes:
        layer_count: Number of layers; 1 for an array of rows × width.
        row_count: Number of vectors in each layer.
        read_layer: Picklable function from a layer index to a float32 array of rows × width.
    """

    layer_count: int
    row_count: int
    read_layer: Callable[[int], NDArray[np.float32]]

    def validate_length(self, name: str, length: int) -> None:
        """Raise `UserError` unless the argument `name` has one entry per vector."""
        if length != self.row_count:
            raise UserError(f"{name} has {length} rows, but vectors has {self.row_count}.")


def require_stored_rows(embeddings: Embeddings, view: View, rows: ArrayLike) -> None:
    """Raise `UserError` if `embeddings` is a pipeline's store that omits any of `rows`."""
    if missing_count := len(np.setdiff1d(rows, embeddings.get_stored_rows(view))):
        raise UserError(
            f"{embeddings.directory} lacks {missing_count} of the needed rows of the view {view!r}:"
            " the pipeline stores only the rows that its studies read. Pass an array of the rows in"
            f" get_stored_rows({view!r}), or store every row with extract_embeddings."
        )


def create_layer_reader(
    vectors: Vectors, view: View = "plain", reads_all_rows: bool = True
) -> LayerReader:
    """Validate `vectors` and return its reader. The other arguments apply to an `Embeddings`."""
    if isinstance(vectors, Embeddings):
        row_count = len(getattr(vectors, VIEW_TABLES[view]))
        if reads_all_rows:
            require_stored_rows(vectors, view, np.arange(row_count))
        return LayerReader(vectors.n_layers, row_count, partial(vectors.layer, view=view))
    try:
        array = np.asarray(vectors, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"vectors must be an Embeddings or a numeric array: {error}") from None
    if array.ndim not in (2, 3) or not array.size:
        raise UserError(
            f"vectors has shape {array.shape}; expected a non-empty array of rows × width"
            " or layers × rows × width."
        )
    layers = array.reshape(-1, *array.shape[-2:])
    if not all(np.isfinite(layer).all() for layer in layers):
        raise UserError("vectors contains NaN or infinite values.")
    return LayerReader(len(layers), layers.shape[1], layers.__getitem__)
