"""Stored embeddings: one .npy array of layers × rows × width per view.

A `compact` store (format 2) has an .npz file beside each array: `is_stored` marks the rows of the
table that the array contains, and `scale` and `offset` decode an array of 8-bit codes.
"""

import json
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.errors import UserError

FORMAT_VERSION = 2
METADATA_FILE_NAME = "embeddings.json"
HYPOTHESES_FILE_NAME = "recognised.parquet"  # written only for checkpoints with a recognition head
View = Literal["plain", "normalised", "utterance", "frame"]
Rows = NDArray[np.integer] | None
# The table that describes the rows of each view.
VIEW_TABLES: dict[View, str] = {
    "plain": "phones", "normalised": "phones", "utterance": "utterances", "frame": "frames",
}  # fmt: skip


class _ViewLayout(NamedTuple):
    """The array index of each table row, or -1 if absent, and the parameters of 8-bit codes."""

    positions: NDArray[np.int64]
    scale: NDArray[np.float32] | None
    offset: NDArray[np.float32] | None


class Embeddings:
    """The embeddings of one corpus by one encoder, read one layer at a time.

    Attributes:
        directory: The directory of the store. docs/api.md describes its files.
        metadata: The content of embeddings.json.
        n_layers: The number of stored layers.
    """

    def __init__(self, directory: Path) -> None:
        if not (directory / METADATA_FILE_NAME).is_file():
            raise UserError(
                f"{directory} holds no embeddings ({METADATA_FILE_NAME} is missing). Write them"
                " with `phonoprobe embed` or extract_embeddings."
            )
        self.directory = directory
        self.metadata: dict[str, Any] = json.loads((directory / METADATA_FILE_NAME).read_bytes())
        if self.metadata["format"] > FORMAT_VERSION:
            raise UserError(f"{directory} is in a newer format. Upgrade phonoprobe to read it.")
        self.n_layers: int = self.metadata["layers"]
        self._layouts: dict[View, _ViewLayout | None] = {}

    def __repr__(self) -> str:
        modified_ns = (self.directory / METADATA_FILE_NAME).stat().st_mtime_ns
        return f"Embeddings({self.directory}, {self.metadata['model']}, written {modified_ns})"

    @cached_property
    def phones(self) -> pd.DataFrame:
        """One row per phone: utterance, speaker, phone, word, start, end and other columns."""
        return pd.read_parquet(self.directory / "phones.parquet")

    @cached_property
    def utterances(self) -> pd.DataFrame:
        """One row per utterance: utterance, speaker."""
        return pd.read_parquet(self.directory / "utterances.parquet")

    @cached_property
    def frames(self) -> pd.DataFrame:
        """One row per sampled frame: utterance, speaker, time."""
        return pd.read_parquet(self.directory / "frames.parquet")

    @cached_property
    def speakers(self) -> pd.DataFrame:
        """One row per speaker: speaker and, if the store has speakers.parquet, its attributes."""
        if (path := self.directory / "speakers.parquet").exists():
            return pd.read_parquet(path)
        return self.utterances[["speaker"]].drop_duplicates(ignore_index=True)

    @cached_property
    def hypotheses(self) -> pd.DataFrame | None:
        """One row per utterance of the corpus, aligned or not: utterance and the decoded text.

        None if the encoder has no recognition head.
        """
        path = self.directory / HYPOTHESES_FILE_NAME
        return pd.read_parquet(path) if path.exists() else None

    def get_stored_rows(self, view: View = "plain") -> NDArray[np.int64]:
        """Return the indices of the rows that have vectors in `view`.

        These are all rows, except in the pipeline's stores, which omit what no study reads.
        """
        if layout := self._get_layout(view):
            return np.flatnonzero(layout.positions >= 0)
        return np.arange(len(getattr(self, VIEW_TABLES[view])))

    def layer(self, k: int, view: View = "plain", rows: Rows = None) -> NDArray[np.float32]:
        """Read one layer as a float32 array of rows × width.

        Args:
            k: The layer index, from 0 to `n_layers - 1`.
            view: "plain" or "normalised" (one row per phone), "utterance" or "frame".
            rows: The indices of the rows to read. By default, all rows.

        Raises:
            UserError: If one of `rows` is not in `get_stored_rows(view)`.
        """
        return self.open_layer(k, view)(rows)

    def open_layer(self, k: int, view: View) -> Callable[[Rows], NDArray[np.float32]]:
        """Return `layer` as a function of `rows`, which maps the file once for all of its calls."""
        layout = self._get_layout(view)
        array = np.asarray(np.load(self.directory / f"{view}.npy", mmap_mode="r")[k])
        return partial(self._read_rows, array, layout, k, view)

    def _read_rows(
        self, array: NDArray, layout: _ViewLayout | None, k: int, view: View, rows: Rows
    ) -> NDArray[np.float32]:
        if layout:
            rows = layout.positions if rows is None else layout.positions[rows]
            if missing_count := np.count_nonzero(rows < 0):
                raise UserError(
                    f"{self.directory} lacks {missing_count} of the {rows.size} requested rows of"
                    f" the view {view!r}: the pipeline stores only the rows that its studies read."
                    f" Pass rows from get_stored_rows({view!r}), or store every row with"
                    " `phonoprobe embed` or extract_embeddings."
                )
        stored = array if rows is None else array[rows]
        unit = 1 if view == "normalised" else self.metadata["units"][k]
        if layout is None or layout.scale is None or layout.offset is None:
            return _convert_to_float32(stored, unit)
        vectors = np.multiply(stored, layout.scale[k] * unit, dtype=np.float32)
        vectors += layout.offset[k] * unit
        return vectors

    def _get_layout(self, view: View) -> _ViewLayout | None:
        """Return the layout of `view`, or None if its array has every row as floats."""
        if view not in VIEW_TABLES:
            raise ValueError(f"view must be one of {', '.join(VIEW_TABLES)}, not {view!r}")
        if view not in self._layouts:
            layout = None
            if self.metadata.get("compact"):
                with np.load(self.directory / f"{view}.npz") as arrays:
                    is_stored = arrays["is_stored"]
                    positions = np.where(is_stored, is_stored.cumsum() - 1, -1)
                    layout = _ViewLayout(positions, arrays.get("scale"), arrays.get("offset"))
            self._layouts[view] = layout
        return self._layouts[view]


def _convert_to_float32(values: NDArray, factor: float) -> NDArray[np.float32]:
    """Return `values * factor` for finite `values`.

    NumPy converts float16 one value at a time. Moving its bit fields is six times as fast.
    """
    if values.dtype != np.float16:
        return np.multiply(values, factor, dtype=np.float32)
    bits = np.asarray(values).view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000  # the copies of the sign bit
    converted = bits.view(np.float32)
    converted *= np.float32(2.0**112)  # the difference between the two exponent biases
    if factor != 1:
        converted *= np.float32(factor)
    return converted
