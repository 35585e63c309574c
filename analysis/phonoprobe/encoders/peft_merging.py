"""Merging of a PEFT adapter, such as LoRA, into the weights of its base model.

peft merges into a skeleton that has only the adapted layers, under the adapter's own paths. The
model class that was trained, with its decoder or task head, is therefore never instantiated.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

import torch

Tensors = dict[str, torch.Tensor]
PEFT_PREFIX = "base_model.model."
# A parameter of a tuner, such as `<layer>.lora_A.weight`. The group is the layer's path.
TUNER_KEY_PATTERN = re.compile(r"(.+?)\.(?:lora|ia3|hada|lokr|oft)_")
SUPPORTED_TYPES = ("LORA", "ADALORA", "IA3")
UNSUPPORTED_SETTINGS = ("layer_replication", "target_parameters", "trainable_token_indices")


def merge_adapter(
    tensors: Tensors, all_keys: Collection[str], adapter: Tensors, settings: Mapping[str, Any]
) -> Tensors:
    """Return `tensors` with `adapter` merged in. Raise `ValueError` if it does not fit.

    Args:
        tensors: The base weights that are needed.
        all_keys: The keys of the whole base model. Their other layers' adapters are skipped.
        adapter: The tuners' parameters, and the biases and modules that were trained in full.
        settings: The content of adapter_config.json.
    """
    if (peft_type := settings.get("peft_type")) not in SUPPORTED_TYPES:
        raise ValueError(f"peft_type is {peft_type}, not one of {', '.join(SUPPORTED_TYPES)}")
    if unsupported := list(filter(settings.get, UNSUPPORTED_SETTINGS)):
        raise ValueError(f"{unsupported[0]} is not supported")
    merged, layer_keys, tuner_tensors = dict(tensors), {}, {}
    for key, tensor in adapter.items():
        key = key.removeprefix(PEFT_PREFIX)
        tuner = TUNER_KEY_PATTERN.match(key)
        base_key = _find_base_key(f"{tuner[1]}.weight" if tuner else key, all_keys)
        if base_key is None and re.search(r"layers\.\d", key) and "language_model." not in key:
            raise ValueError(f"the base model has no layer for {key}")
        if base_key in tensors and tuner:
            layer_keys[tuner[1]], tuner_tensors[PEFT_PREFIX + key] = base_key, tensor.float()
        elif base_key in tensors:
            merged[base_key] = tensor
    if not layer_keys:
        return merged
    skeleton = torch.nn.Module()
    for path, base_key in layer_keys.items():
        is_embedding = f"{PEFT_PREFIX}{path}.lora_embedding_A" in tuner_tensors
        bias = merged.get(base_key.removesuffix("weight") + "bias")
        _add_layer(skeleton, path, _create_layer(merged[base_key], bias, is_embedding))
    _merge_tuners(skeleton, tuner_tensors, settings)
    for path, base_key in layer_keys.items():
        for name, tensor in skeleton.get_submodule(path).state_dict().items():
            merged[base_key.removesuffix("weight") + name] = tensor
    return merged


def _find_base_key(key: str, all_keys: Collection[str]) -> str | None:
    """Return the longest suffix of `key` in `all_keys`. The prefix depends on the trained class."""
    parts = key.split(".")
    suffixes = (".".join(parts[start:]) for start in range(len(parts)))
    return next((suffix for suffix in suffixes if suffix in all_keys), None)


def _create_layer(weight: torch.Tensor, bias: torch.Tensor | None, is_embedding: bool) -> Any:
    output_size, input_size, *kernel = weight.shape
    layer: Any
    if is_embedding:
        layer = torch.nn.Embedding(output_size, input_size, device="meta")
    elif kernel:
        layer_class: Any = torch.nn.Conv1d if len(kernel) == 1 else torch.nn.Conv2d
        layer = layer_class(input_size, output_size, tuple(kernel), device="meta")
    else:
        layer = torch.nn.Linear(input_size, output_size, device="meta")
    layer.weight = torch.nn.Parameter(weight.to(torch.float32, copy=True))
    layer.bias = None if bias is None else torch.nn.Parameter(bias.to(torch.float32, copy=True))
    return layer


def _add_layer(module: torch.nn.Module, path: str, layer: torch.nn.Module) -> None:
    *parents, name = path.split(".")
    for parent in parents:
        if not hasattr(module, parent):
            module.add_module(parent, torch.nn.Module())
        module = module.get_submodule(parent)
    module.add_module(name, layer)


def _merge_tuners(skeleton: torch.nn.Module, tensors: Tensors, settings: Mapping[str, Any]) -> None:
    import peft  # slow to import

    overrides = dict.fromkeys(["task_type", "modules_to_save", "base_model_name_or_path"])
    overrides["inference_mode"] = True
    config: Any = peft.PeftConfig.from_peft_type(**{**settings, **overrides})
    if settings["peft_type"] == "ADALORA" and config.rank_pattern:  # it lists every pruned layer
        paths = dict(skeleton.named_modules())
        config.rank_pattern = {
            key: ranks
            for key, ranks in config.rank_pattern.items()
            if key.removeprefix(PEFT_PREFIX).partition(".lora_")[0] in paths
        }
    with torch.random.fork_rng(devices=[]):
        model = peft.PeftModel(skeleton, config)
    report: Any = peft.set_peft_model_state_dict(model, tensors)
    missing_keys = [key for key in report.missing_keys if TUNER_KEY_PATTERN.match(key)]
    if mismatched_keys := [*report.unexpected_keys, *missing_keys]:
        raise ValueError(f"its weights and its configuration disagree on {mismatched_keys[0]}")
    model.merge_and_unload()
