"""Loquacious, and SpeechBrain's other Conformers with a Transformer decoder: 40 ms frames."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from ruamel.yaml import YAMLError

from phonoprobe.audio import SAMPLE_RATE, Waveform
from phonoprobe.encoders.adapters.hyperparams import YamlObjectSpec, read_hyperparams
from phonoprobe.encoders.base import HOP_LENGTH, Encoder, EncoderShape, require_package
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.peft_merging import Tensors
from phonoprobe.encoders.state_dicts import read_pickle, select_by_prefix
from phonoprobe.encoders.weights import assign_weights
from phonoprobe.errors import UserError

Specs = dict[str, YamlObjectSpec]
HYPERPARAMS_FILE_NAME = "hyperparams.yaml"
ENCODER_CLASS_NAMES = ["Fbank", "InputNormalization", "ConvolutionFrontEnd", "EncoderWrapper"]
BLOCKS_PATH = "1.transformer.encoder.layers"


def get_shape(checkpoint: Checkpoint) -> EncoderShape:
    """Read the shape from hyperparams.yaml."""
    with _wrap_recipe_errors(checkpoint):
        (_, _, front_end, transformer), _ = _read_recipe(checkpoint)
        sizes, factor = transformer.arguments, math.prod(front_end.arguments["strides"])
        return EncoderShape(sizes["num_encoder_layers"] + 1, sizes["d_model"], HOP_LENGTH * factor)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder, instantiating only the classes in `ENCODER_CLASS_NAMES`."""
    require_package("speechbrain", checkpoint)
    from speechbrain.lobes.features import Fbank
    from speechbrain.lobes.models.convolution import ConvolutionFrontEnd
    from speechbrain.lobes.models.transformer.TransformerASR import EncoderWrapper, TransformerASR
    from speechbrain.processing.features import InputNormalization

    with _wrap_recipe_errors(checkpoint):
        (features, norm, front_end, transformer), files = _read_recipe(checkpoint)
        fbank, normalize = Fbank(**features.arguments), InputNormalization(**norm.arguments).eval()
        if normalize.norm_type == "global":
            saved = read_pickle(checkpoint, next(name for name in files if files[name] == norm))
            normalize.glob_mean, normalize.glob_std = saved["glob_mean"], saved["glob_std"]
        blocks = TransformerASR(**_resolve_arguments(transformer) | {"num_decoder_layers": 0})
        blocks.positional_encoding_decoder = None
        convolutions = ConvolutionFrontEnd(**_resolve_arguments(front_end))
        model = torch.nn.Sequential(convolutions, EncoderWrapper(blocks))
        tensors = _read_tensors(checkpoint, files, {"0.": front_end, "1.transformer.": transformer})

    def compute_features(waveform: Waveform) -> dict[str, torch.Tensor]:
        return {"input": normalize(fbank(torch.tensor(waveform)[None]), torch.ones(1))}

    stride = get_shape(checkpoint).stride
    return Encoder(
        model=assign_weights(model, BLOCKS_PATH, tensors, checkpoint),
        blocks_path=BLOCKS_PATH,
        preprocess=compute_features,
        count_frames=lambda sample_count: sample_count // stride + 1,
        stride=stride,
        first_frame_center=0,
        architecture="conformer",
    )


@contextmanager
def _wrap_recipe_errors(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except (YAMLError, LookupError, AttributeError, TypeError, ValueError, StopIteration) as error:
        raise UserError(
            f"{HYPERPARAMS_FILE_NAME} of {checkpoint.model} does not describe a SpeechBrain"
            f" Conformer like speechbrain/asr-conformer-loquacious ({error!r}). Choose such a"
            " model, or add an adapter (docs/encoders.md)."
        ) from None


def _read_recipe(checkpoint: Checkpoint) -> tuple[list[YamlObjectSpec], Specs]:
    """Return the specs of the encoder's four stages, and of the object in each weight file."""
    text = checkpoint.fetch_file(HYPERPARAMS_FILE_NAME).read_bytes()
    modules, pretrainer = read_hyperparams(text, "modules", "pretrainer")
    stages = [s for s in modules["encoder"].arguments.values() if isinstance(s, YamlObjectSpec)]
    if [stage.name for stage in stages] != ENCODER_CLASS_NAMES:
        raise ValueError(f"its encoder is not {', '.join(ENCODER_CLASS_NAMES)}")
    features, transformer = stages[0].arguments, stages[-1].arguments["transformer"]
    hop_length = features.get("hop_length", 10) * features.get("sample_rate", SAMPLE_RATE) / 1000
    if hop_length != HOP_LENGTH or transformer.arguments["encoder_module"] != "conformer":
        raise ValueError("it is not a Conformer over 10 ms frames at 16 kHz")
    paths = pretrainer.arguments.get("paths", {})
    files = {
        paths.get(name, f"{name}.ckpt").rpartition("/")[2]: spec
        for name, spec in pretrainer.arguments["loadables"].items()
    }
    return [*stages[:-1], transformer], files


def _resolve_arguments(spec: YamlObjectSpec) -> dict[str, Any]:
    """Return the keyword arguments of `spec`. They may name activation classes, and no others."""
    from speechbrain.nnet.activations import Swish

    classes, items = {"Swish": Swish, **vars(torch.nn.modules.activation)}, spec.arguments.items()
    return {k: classes[v.name] if isinstance(v, YamlObjectSpec) else v for k, v in items}


def _read_tensors(checkpoint: Checkpoint, files: Specs, modules: Specs) -> Tensors:
    """Read the weights of `modules` from the saved ModuleList, replacing indices by prefixes."""
    file_name, members = next(
        (name, spec.arguments[0])
        for name, spec in files.items()
        if spec.name == "ModuleList" and all(m in spec.arguments[0] for m in modules.values())
    )
    tensors = read_pickle(checkpoint, file_name)
    return {
        prefix + key: tensor
        for prefix, module in modules.items()
        for key, tensor in select_by_prefix(rf"{members.index(module)}\.", tensors).items()
    }
