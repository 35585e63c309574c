"""Quantization of stored vectors to 8 bits, with a scale and offset per layer and channel."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

MAX_CODE = 255
CHUNK_ELEMENT_COUNT = 2**18  # 1 MB in float32, which fits a core's cache


def quantize_array(source_path: Path, destination_path: Path) -> dict[str, NDArray[np.float32]]:
    """Write the layers × rows × width array at `source_path` as uint8 codes.

    Return `scale` and `offset`, each layers × width. A code stands for code × scale + offset, and
    the codes span each channel's range, so no value is clipped.
    """
    source = np.load(source_path, mmap_mode="r")
    layer_count, row_count, width = source.shape
    scale, offset = torch.zeros(2, layer_count, width)
    header_size = np.lib.format.open_memmap(destination_path, "w+", np.uint8, source.shape).offset
    with destination_path.open("r+b") as destination:
        destination.seek(header_size)
        for layer in range(layer_count if row_count else 0):
            low, high = torch.full((width,), torch.inf), torch.full((width,), -torch.inf)
            for chunk in _iter_chunks(source, layer):
                low, high = low.minimum(chunk.amin(0)), high.maximum(chunk.amax(0))
            scale[layer], offset[layer] = (high - low) / MAX_CODE, low
            divisor = torch.where(high > low, scale[layer], 1)
            for chunk in _iter_chunks(source, layer):
                codes = chunk.sub_(low).div_(divisor).round_().to(torch.uint8)
                destination.write(codes.numpy().data)
    return {"scale": scale.numpy(), "offset": offset.numpy()}


def _iter_chunks(source: np.memmap, layer: int) -> Iterator[torch.Tensor]:
    """Yield the rows of `layer` in float32. Mapped pages would count toward the memory in use."""
    _, row_count, width = source.shape
    chunk_row_count = max(1, CHUNK_ELEMENT_COUNT // width)
    with Path(str(source.filename)).open("rb") as file:
        file.seek(source.offset + layer * source.strides[0])
        for start in range(0, row_count, chunk_row_count):
            chunk = np.empty((min(chunk_row_count, row_count - start), width), source.dtype)
            file.readinto(chunk.data)
            yield torch.from_numpy(chunk).float()
