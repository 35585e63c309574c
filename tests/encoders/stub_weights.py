"""Deterministic random weights and the reference interface, shared by all stub checkpoints."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

BLOCK_COUNT, WIDTH = 3, 32
WAVEFORM = np.random.RandomState(0).normal(0, 0.1, 9_000).astype(np.float32)


@dataclass(frozen=True)
class ReferenceModel:
    """The states of a family's reference implementation for `WAVEFORM`.

    `compute_states` returns each state as 1 × frames × width, or None if it is not exposed.
    The last is the encoder's output, so it has passed through `final_norm` if there is one.
    """

    compute_states: Callable[[], list]
    final_norm: torch.nn.Module | None = None


def create_random_weight(name, shape):
    """Seed by `name`. No bias is 0 and no scale is 1, so any misassigned weight is detected."""
    values = np.random.RandomState(zlib.crc32(name.encode())).normal(size=tuple(shape))
    if len(shape) > 1:
        values /= np.sqrt(np.prod(shape[1:]))
    elif name.endswith(("weight", "running_var", "invstd")):
        values = np.exp(values / 10)
    else:
        values /= 10
    return torch.tensor(values, dtype=torch.float32)


def randomize_weights(model):
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(create_random_weight(name, tensor.shape))
    return model.eval().requires_grad_(False)
