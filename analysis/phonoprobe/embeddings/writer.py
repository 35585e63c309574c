"""Incremental, resumable writing of an embedding store."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from phonoprobe.embeddings import store
from phonoprobe.embeddings.quantization import quantize_array
from phonoprobe.embeddings.selection import EmbeddingIndex
from phonoprobe.embeddings.store import View
from phonoprobe.io.tables import write_parquet

SAVE_INTERVAL_SECONDS = 10
# Utterance means are few, and vary too little around their mean for 8 bits.
QUANTIZED_VIEWS: tuple[View, ...] = ("plain", "normalised", "frame")


class EmbeddingWriter:
    """Writes utterances, in any order, to their rows of the arrays in `directory`.

    `hypotheses` maps the index of each written utterance to the decoded text of its chunks.

    With `rows`, a table of `view` and `row`, the store is compact: it has only those rows of
    `index` and, unless `dtype` is float32, 8-bit codes in `QUANTIZED_VIEWS`.
    """

    def __init__(
        self,
        directory: Path,
        index: EmbeddingIndex,
        layer_count: int,
        width: int,
        dtype: str,
        rows: pd.DataFrame | None = None,
    ) -> None:
        self.directory, self.index, self.dtype = directory, index, dtype
        self.is_compact, self._masks = rows is not None, index.build_row_masks(rows)
        self._progress_path = directory / "progress"
        saved = json.loads(self._progress_path.read_text()) if self._progress_path.exists() else []
        self.hypotheses: dict[int, list[str]] = dict(saved)
        self._last_save_time = time.monotonic()
        ids = pd.Index(index.utterances.utterance)
        self._files, self._offsets, self._first_rows = {}, {}, {}
        for view, table_name in store.VIEW_TABLES.items():
            table, stored_before = getattr(index, table_name), np.r_[0, self._masks[view].cumsum()]
            path, shape = directory / f"{view}.npy", (layer_count, int(stored_before[-1]), width)
            array = np.lib.format.open_memmap(path, "r+" if saved else "w+", dtype, shape)
            first_rows = ids.get_indexer(table.utterance).searchsorted(range(len(ids) + 1))
            # Pages written through the memory map would count toward the process's memory.
            self._files[view] = path.open("r+b")
            row_bytes = width * array.itemsize
            offsets = array.offset + stored_before[first_rows] * row_bytes
            self._offsets[view], self._first_rows[view] = (
                (offsets, shape[1] * row_bytes),
                first_rows,
            )

    def write_utterances(
        self, indices: Sequence[int], views: dict[View, NDArray], hypotheses: Sequence[list[str]]
    ) -> None:
        """Write `views` and `hypotheses` of the utterances at `indices`.

        Each view is layers × rows × width, with all rows that `index` has for the utterances.
        """
        gaps = np.diff(indices) != 1  # consecutive utterances take a single write
        starts, stops = np.array(indices)[np.r_[True, gaps]], np.add(indices, 1)[np.r_[gaps, True]]
        for view, block in views.items():
            (offsets, layer_bytes), file = self._offsets[view], self._files[view]
            extents = np.c_[offsets[starts], offsets[stops] - offsets[starts]]
            nonempty_extents = extents[extents[:, 1] > 0].tolist()
            row_ranges = self._first_rows[view][np.c_[starts, stops]]
            mask = np.concatenate([self._masks[view][start:stop] for start, stop in row_ranges])
            for layer, rows in enumerate(block if nonempty_extents else ()):
                data = (rows if mask.all() else rows[mask]).ravel().view(np.uint8).data
                for offset, byte_count in nonempty_extents:
                    file.seek(offset + layer * layer_bytes)
                    file.write(data[:byte_count])
                    data = data[byte_count:]
        self.hypotheses |= zip(indices, hypotheses, strict=True)
        if time.monotonic() - self._last_save_time > SAVE_INTERVAL_SECONDS:
            self._save_progress()

    def _save_progress(self) -> None:
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())
        temporary_path = self._progress_path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps(list(self.hypotheses.items())))
        temporary_path.replace(self._progress_path)
        self._last_save_time = time.monotonic()

    def suspend_writing(self) -> None:
        """Save the progress and close the files, so that another writer can finalize the store."""
        self._save_progress()
        for file in self._files.values():
            file.close()

    def finalize_store(
        self, output_directory: Path, metadata: dict[str, Any], unaligned_ids: Sequence[str] = ()
    ) -> None:
        """Move the store to `output_directory`. The metadata, written last, marks it complete.

        `unaligned_ids` name the hypotheses whose indices follow those of the stored utterances.
        """
        self.suspend_writing()  # quantization can be interrupted, or fill the disk
        if self.is_compact:
            self._compact_arrays()
        self._progress_path.unlink()
        for path in self.directory.glob("*.codes"):
            path.replace(path.with_suffix(".npy"))
        metadata_path = output_directory / store.METADATA_FILE_NAME
        metadata_path.unlink(missing_ok=True)
        self.index.save(output_directory)
        hypotheses_path = output_directory / store.HYPOTHESES_FILE_NAME
        hypotheses_path.unlink(missing_ok=True)
        if any(self.hypotheses.values()):
            texts = [" ".join(filter(None, parts)) for _, parts in sorted(self.hypotheses.items())]
            ids = [*self.index.utterances.utterance, *unaligned_ids]
            write_parquet(pd.DataFrame({"utterance": ids, "text": texts}), hypotheses_path)
        for path in self.directory.glob("*.np[yz]"):
            path.replace(output_directory / path.name)
        # A store with every row keeps format 1, which earlier releases read.
        header = {"format": 2, "compact": True} if self.is_compact else {"format": 1}
        metadata_path.write_text(json.dumps(header | metadata, indent=2) + "\n")

    def _compact_arrays(self) -> None:
        """Write each array's layout beside it, and its 8-bit codes as `<view>.codes`."""
        for view, mask in self._masks.items():
            path, layout = self.directory / f"{view}.npy", dict[str, Any](is_stored=mask)
            if _get_compact_dtype(view, self.dtype) == "uint8":
                layout |= quantize_array(path, path.with_suffix(".codes"))
            np.savez(path.with_suffix(".npz"), **layout)


def compute_compact_size(
    row_counts: Mapping[View, int], layer_count: int, width: int, dtype: str
) -> int:
    """Return the bytes of a compact store's vectors, scales and offsets, without its tables."""
    channel_size = 0
    for view in store.VIEW_TABLES:
        stored_dtype = np.dtype(_get_compact_dtype(view, dtype))
        channel_size += row_counts.get(view, 0) * stored_dtype.itemsize
        channel_size += 2 * np.float32().itemsize if stored_dtype == np.uint8 else 0
    return channel_size * layer_count * width


def _get_compact_dtype(view: View, dtype: str) -> str:
    """Return the dtype of `view` in a compact store whose vectors are pooled to `dtype`."""
    return "uint8" if dtype != "float32" and view in QUANTIZED_VIEWS else dtype
