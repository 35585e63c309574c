"""Loading of weights into a model. No weight stays uninitialized."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import transformers

from phonoprobe.encoders.base import Encoder
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.peft_merging import Tensors
from phonoprobe.encoders.state_dicts import raise_on_missing_weights, read_weights
from phonoprobe.errors import UserError


def load_pretrained_model(model_class: Any, checkpoint: Checkpoint, prefix: str = "") -> Any:
    """Load the weights under the regex `prefix` as `model_class`, a class of transformers."""
    transformers.logging.set_verbosity_error()  # the heads' weights are unused on purpose
    transformers.logging.disable_progress_bar()
    settings = {k: v for k, v in checkpoint.config.items() if k != "quantization_config"}
    model, report = model_class.from_pretrained(
        None, config=model_class.config_class.from_dict(settings),
        state_dict=read_weights(checkpoint, prefix), dtype=torch.float32,
        use_kernels=False,  # otherwise, on a GPU, it downloads and runs code from the hub
        ignore_mismatched_sizes=True, output_loading_info=True,
    )  # fmt: skip
    mismatched_keys = [key for key, *_ in report["mismatched_keys"]]
    raise_on_missing_weights(checkpoint, [*report["missing_keys"], *mismatched_keys])
    return model.eval()


def rename_keys(tensors: Tensors, renames: Mapping[str, str]) -> Tensors:
    """Apply each regex substitution in `renames` to the keys of `tensors`."""
    for pattern, replacement in renames.items():
        tensors = {re.sub(pattern, replacement, key): value for key, value in tensors.items()}
    return tensors


def assign_weights(
    model: torch.nn.Module, blocks_path: str, tensors: Tensors, checkpoint: Checkpoint
) -> Any:
    """Load `tensors` into `model`. An extra key under `blocks_path` is an architecture mismatch."""
    expected = model.state_dict()
    matching = {
        key: tensor.to(expected[key].dtype)
        for key, tensor in tensors.items()
        if key in expected and tensor.shape == expected[key].shape
    }
    raise_on_missing_weights(checkpoint, expected.keys() - matching.keys())
    if extra_keys := [key for key in tensors.keys() - expected if key.startswith(blocks_path)]:
        raise UserError(
            f"{checkpoint.model} has weights that its configuration does not define, such as"
            f" {min(extra_keys)}. Restore the configuration that was saved with them."
        )
    model.load_state_dict(matching, strict=False, assign=True)
    return model.eval()


def reinitialize_weights(encoder: Encoder) -> Encoder:
    """Return `encoder` with transformers' seeded initial weights, as an untrained control."""
    if not hasattr(encoder.model, "init_weights"):
        raise UserError("`weights: random` needs a transformers model, such as Whisper.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return replace(encoder, model=type(encoder.model)(encoder.model.config).eval())
