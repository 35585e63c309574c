"""Reading of weights as training tools save them. No code from a checkpoint runs."""

import pickle
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import SafetensorError, safe_open

from phonoprobe.encoders.checkpoint import (
    ADAPTER_CONFIG_FILE_NAME,
    Checkpoint,
    find_base_checkpoint,
)
from phonoprobe.encoders.hub import format_root_cause
from phonoprobe.encoders.peft_merging import TUNER_KEY_PATTERN, Tensors, merge_adapter
from phonoprobe.errors import UserError

TensorReaders = dict[str, Callable[[], torch.Tensor]]
READ_ERRORS: tuple[type[Exception], ...] = (
    OSError, EOFError, OverflowError, RuntimeError, SafetensorError, pickle.UnpicklingError,
)  # fmt: skip
TRAINING_ONLY_KEYS = ("masked_spec_embed", "num_batches_tracked")
ADAPTER_FILE_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
CONTAINER_KEYS = ("state_dict", "model_state_dict", "model", "module")
# What DistributedDataParallel, torch.compile, FSDP, activation checkpointing and peft add to keys.
WRAPPER_PATTERN = re.compile(
    r"^((module|_orig_mod)\.)+|\b(_orig_mod|_(fsdp|checkpoint)_wrapped_module|base_layer)\."
    r"|\bmodules_to_save\.(default\.)?|\.default(?=\.weight$|\.bias$|$)"
)
# One key of each family's base model. The group is the prefix of the classes that wrap that model.
ROOT_PATTERN = re.compile(
    r"(|.*?\.)(?:feature_projection\.projection|encoder\.(?:conv1|subsampling\.linear|input_linear))"
    r"\.weight"
)
HEAD_PATTERN = re.compile(r"\b(lm_head|ctc_head|proj_out)\..*")


class _PicklePlaceholder:
    """Replaces any non-tensor object that was pickled with the weights."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


@contextmanager
def wrap_checkpoint_errors(checkpoint: Checkpoint, *errors: type[Exception]) -> Iterator[None]:
    """Convert `READ_ERRORS` and `errors` to a `UserError` that names the root cause."""
    try:
        yield
    except READ_ERRORS + errors as error:
        raise UserError(
            f"The weights of {checkpoint.model} cannot be read ({format_root_cause(error)})."
            " Download or save them again if a file is missing or corrupt."
        ) from error


def raise_on_missing_weights(checkpoint: Checkpoint, keys: Iterable[str]) -> None:
    """Raise `UserError` if `keys` has a weight that inference needs."""
    if missing_keys := sorted(key for key in keys if not key.endswith(TRAINING_ONLY_KEYS)):
        raise UserError(
            f"{checkpoint.model} lacks {len(missing_keys)} of its encoder's weights, such as"
            f" {missing_keys[0]}, which would be uninitialized. Download or save it again."
        )


def unpickle_tensors(file: IO[bytes]) -> Any:
    """Load the tensors and built-in containers of a `torch.save` file, and no other object."""
    is_zip = zipfile.is_zipfile(file)  # torch cannot list the globals of its legacy format
    file.seek(0)
    unsafe_globals = torch.serialization.get_unsafe_globals_in_checkpoint(file) if is_zip else []
    file.seek(0)
    with torch.serialization.safe_globals([(_PicklePlaceholder, name) for name in unsafe_globals]):
        return torch.load(file, map_location="cpu", weights_only=True)


def read_pickle(checkpoint: Checkpoint, name: str) -> Any:
    """Read the checkpoint's file `name` with `unpickle_tensors`."""
    with wrap_checkpoint_errors(checkpoint), checkpoint.fetch_file(name).open("rb") as file:
        return unpickle_tensors(file)


def select_by_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors whose keys start with the regex `prefix`, with the prefix removed."""
    return {key[m.end() :]: value for key, value in tensors.items() if (m := re.match(prefix, key))}


def read_weights(checkpoint: Checkpoint, prefix: str) -> Tensors:
    """Read the tensors whose keys match the regex `prefix`, downloading only their shards.

    Keys are relative to the family's base model, except those of heads, such as `lm_head.weight`.
    Any PEFT adapter is merged in, and `prefix` is removed.
    """
    source = checkpoint.base or checkpoint
    readers = _open_model(source)
    tensors = {key: read() for key, read in readers.items() if re.match(prefix, key)}
    inline_adapter = {key: tensors.pop(key) for key in filter(TUNER_KEY_PATTERN.match, [*tensors])}
    if inline_adapter:
        if ADAPTER_CONFIG_FILE_NAME not in source.files:
            raise UserError(
                f"{source.model} has unmerged adapter weights, such as {min(inline_adapter)}, and"
                f" no {ADAPTER_CONFIG_FILE_NAME} with their scale. Save it with `save_pretrained`."
            )
        tensors = _apply_adapter(source, tensors, readers, inline_adapter)
    elif adapter := _read_adapter(source, required=False):
        tensors = _merge_unless_merged(source, tensors, readers, adapter)
    if checkpoint.base:
        adapter = _read_adapter(checkpoint, required=True)
        new_heads = {m[0]: tensor for k, tensor in adapter.items() if (m := HEAD_PATTERN.search(k))}
        tensors = {
            key: tensor
            for key, tensor in new_heads.items()
            if re.match(prefix, key) and not TUNER_KEY_PATTERN.match(key)
        } | tensors
        tensors = _apply_adapter(checkpoint, tensors, [*readers, *tensors], adapter)
    return select_by_prefix(prefix, tensors)


def _open_model(checkpoint: Checkpoint) -> TensorReaders:
    """Return a reader for each weight of the full model, under the keys of `read_weights`."""
    names = checkpoint.list_weights_files()
    if len(names) != 1:
        detail = f", only {' and '.join(names)}" if names else ""
        raise UserError(
            f"{checkpoint.model} has no model.safetensors or pytorch_model.bin{detail}."
            " Download or save it again, with one file of weights."
        )
    readers = _remove_wrappers(_open_file(checkpoint, names[0]))
    if checkpoint.config.get("quantization_config") and any(
        re.search(r"\.(SCB|absmax|qweight|_?scales?|weight_scale\w*)$", key) for key in readers
    ):
        raise UserError(f"{checkpoint.model} has quantized weights. Save it unquantized.")
    roots = sorted(match[1] for key in readers if (match := ROOT_PATTERN.fullmatch(key))) or [""]
    if len(roots) > 1:
        raise UserError(
            f"{checkpoint.model} holds several encoders, under {roots[0]!r} and {roots[1]!r}."
            " Save the one to load with `save_pretrained`."
        )
    heads = {match[0]: read for key, read in readers.items() if (match := HEAD_PATTERN.search(key))}
    root = roots[0]
    readers = heads | {k.removeprefix(root): r for k, r in readers.items() if k.startswith(root)}
    if tied_reader := readers.get("decoder.embed_tokens.weight"):  # saved once, adapted separately
        readers.setdefault("proj_out.weight", tied_reader)
    return readers


def _remove_wrappers(readers: TensorReaders) -> TensorReaders:
    """Normalize the keys, and drop peft's frozen copies of the modules that were trained."""
    items = readers.items()
    return {
        WRAPPER_PATTERN.sub("", key): read for key, read in items if ".original_module." not in key
    }


def _open_file(checkpoint: Checkpoint, name: str) -> TensorReaders:
    """Return a reader for each tensor of a safetensors file, a pickle or an index of shards."""
    if name.endswith(".index.json"):
        shards: dict[str, TensorReaders] = {}

        def read_from_shard(shard: str, key: str) -> torch.Tensor:
            if shard not in shards:
                shards[shard] = _open_file(checkpoint, shard)
            if key not in shards[shard]:
                raise_on_missing_weights(checkpoint, [key])
            return shards[shard][key]()

        weight_map = checkpoint.read_json(name)["weight_map"]
        return {key: partial(read_from_shard, shard, key) for key, shard in weight_map.items()}
    if name.endswith(".safetensors"):
        path = checkpoint.fetch_file(name)
        with wrap_checkpoint_errors(checkpoint), safe_open(path, "pt") as file:
            keys = file.keys()
        return {key: partial(_read_safetensor, checkpoint, path, key) for key in keys}
    content = read_pickle(checkpoint, name)
    content = content if isinstance(content, dict) else {}
    content = next(
        (content[k] for k in CONTAINER_KEYS if isinstance(content.get(k), dict)), content
    )
    readers = {key: value.detach for key, value in content.items() if torch.is_tensor(value)}
    if not readers:
        raise UserError(
            f"The weights of {checkpoint.model} cannot be read ({name} holds no state dict)."
            " Save them with `save_pretrained`."
        )
    return readers


def _read_safetensor(checkpoint: Checkpoint, path: Path, key: str) -> torch.Tensor:
    # Without a memory map, each tensor can be freed separately.
    with wrap_checkpoint_errors(checkpoint), safe_open(path, "pt", backend="pread") as file:
        return file.get_tensor(key)


def _read_adapter(checkpoint: Checkpoint, required: bool) -> Tensors:
    names = [name for name in ADAPTER_FILE_NAMES if name in checkpoint.files]
    if not names and not required:
        return {}
    name = (names or ADAPTER_FILE_NAMES)[0]
    if not (readers := _remove_wrappers(_open_file(checkpoint, name))):
        raise UserError(f"{name} of {checkpoint.model} is empty. Save the adapter again.")
    return {key: read() for key, read in readers.items()}


def _apply_adapter(
    checkpoint: Checkpoint, tensors: Tensors, all_keys: Iterable[str], adapter: Tensors
) -> Tensors:
    settings = checkpoint.read_json(ADAPTER_CONFIG_FILE_NAME)
    try:
        return merge_adapter(tensors, set(all_keys), adapter, settings)
    except (ValueError, TypeError, KeyError, RuntimeError, ImportError) as error:
        raise UserError(
            f"The PEFT adapter in {checkpoint.model} cannot be merged ({format_root_cause(error)})."
            " Check that it belongs to this base model, or save `merge_and_unload()` of the model."
        ) from error


def _merge_unless_merged(
    checkpoint: Checkpoint, tensors: Tensors, all_keys: Iterable[str], adapter: Tensors
) -> Tensors:
    """Merge an adapter that is saved beside full weights, unless they already include it.

    They do if they differ from the adapter's base model by about the adapter's update. If that
    model is unavailable, they are taken to be the base model, as transformers does.
    """
    merged = _apply_adapter(checkpoint, tensors, all_keys, adapter)
    changed_keys = (k for k in tensors if not torch.equal(merged[k].float(), tensors[k].float()))
    if (key := next((k for k in changed_keys if tensors[k].dim() > 1), None)) is None:
        return merged
    try:
        original = _open_model(find_base_checkpoint(checkpoint))[key]().float()
    except (UserError, KeyError):
        return merged
    if not original.shape == tensors[key].shape == merged[key].shape:
        return merged
    difference, update = tensors[key].float() - original, merged[key] - tensors[key].float()
    return tensors if (difference - update).norm() < difference.norm() else merged
