"""Parakeet and Canary in NeMo's format, loaded into transformers' FastConformer."""

import tarfile
from pathlib import PurePosixPath
from typing import Any

import transformers
from ruamel.yaml import YAML, YAMLError

from phonoprobe.audio import SAMPLE_RATE
from phonoprobe.encoders import state_dicts, weights
from phonoprobe.encoders.adapters import parakeet
from phonoprobe.encoders.base import Encoder, EncoderShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.peft_merging import Tensors
from phonoprobe.errors import UserError

KEY_RENAMES = {
    r"^pre_encode\.conv\.": "subsampling.layers.",
    r"^pre_encode\.out\.": "subsampling.linear.",
    r"\.batch_norm\.": ".norm.",
    r"\.linear_([qkv])\.": r".\1_proj.",
    r"\.linear_out\.": ".o_proj.",
    r"\.linear_pos\.": ".relative_k_proj.",
    r"\.pos_bias_": ".bias_",
}
# Settings that transformers hard-codes, with the values that it implements.
SUPPORTED_VALUES: dict[str, dict[str, tuple[Any, ...]]] = {
    "encoder": {
        "subsampling": ("dw_striding",), "causal_downsampling": (False,), "reduction": (None,),
        "self_attention_model": ("rel_pos",), "att_context_size": (None, [-1, -1]),
        "conv_norm_type": ("batch_norm",), "conv_context_size": (None,),
    },
    "preprocessor": {
        "sample_rate": (SAMPLE_RATE,), "window_size": (0.025,), "window_stride": (0.01,),
        "window": ("hann",), "normalize": ("per_feature",), "n_fft": (None, 512), "log": (True,),
        "lowfreq": (0,), "highfreq": (None, SAMPLE_RATE // 2), "mel_norm": ("slaney",),
        "preemph": (0.97,), "mag_power": (2,), "frame_splicing": (1,), "exact_pad": (False,),
        "log_zero_guard_type": ("add",), "log_zero_guard_value": (2**-24,),
    },
}  # fmt: skip
# NeMo's defaults for omitted settings, except defaults that are in SUPPORTED_VALUES.
NEMO_DEFAULTS: dict[str, dict[str, Any]] = {
    "encoder": {
        "subsampling": "striding", "subsampling_factor": 4, "subsampling_conv_channels": -1,
        "ff_expansion_factor": 4, "n_heads": 4, "conv_kernel_size": 31, "xscaling": True,
        "use_bias": True,
    },
    "preprocessor": {"window_size": 0.02},
}  # fmt: skip


def list_archives(checkpoint: Checkpoint) -> list[str]:
    """Return the names of the checkpoint's .nemo files."""
    return [name for name in checkpoint.files if name.endswith(".nemo")]


def get_shape(checkpoint: Checkpoint) -> EncoderShape | None:
    """Read the shape from config.json. An archive stores its configuration with the weights."""
    if list_archives(checkpoint):
        return None
    config = _build_config(checkpoint.config["perception"], checkpoint)
    return parakeet.get_fastconformer_shape(config)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load a .nemo archive's encoder, or the `perception` module of a speech language model."""
    from transformers.initialization import no_init_weights

    if list_archives(checkpoint):
        settings, tensors = _read_archive(checkpoint)
    else:
        settings = checkpoint.config["perception"]
        tensors = state_dicts.read_weights(checkpoint, r"perception\.encoder\.")
    with no_init_weights():
        model = transformers.ParakeetEncoder(_build_config(settings, checkpoint))
    weights.assign_weights(
        model, parakeet.BLOCKS_PATH, weights.rename_keys(tensors, KEY_RENAMES), checkpoint
    )
    extractor = transformers.ParakeetFeatureExtractor(feature_size=model.config.num_mel_bins)
    return parakeet.create_fastconformer_encoder(model, extractor)


def _read_archive(checkpoint: Checkpoint) -> tuple[dict[str, Any], Tensors]:
    name, *other_names = list_archives(checkpoint)
    if other_names:
        raise UserError(
            f"{checkpoint.model} has several .nemo files, such as {name} and {other_names[0]}."
            " Move the one to load to its own directory."
        )
    error_context = state_dicts.wrap_checkpoint_errors(
        checkpoint, tarfile.TarError, KeyError, YAMLError
    )
    with error_context, tarfile.open(checkpoint.fetch_file(name)) as tar:
        files: dict[str, Any] = {PurePosixPath(m.name).name: tar.extractfile(m) for m in tar}
        settings = YAML(typ="safe").load(files["model_config.yaml"].read())
        tensors = state_dicts.unpickle_tensors(files["model_weights.ckpt"])
    return settings, state_dicts.select_by_prefix(r"encoder\.", tensors)


def _build_config(settings: dict[str, Any], checkpoint: Checkpoint) -> Any:
    sections = {name: defaults | settings.get(name, {}) for name, defaults in NEMO_DEFAULTS.items()}
    for section, supported in SUPPORTED_VALUES.items():
        for key, value in sections[section].items():
            if key in supported and value not in supported[key]:
                raise UserError(
                    f"{checkpoint.model} has {section}.{key} = {value!r}, and the adapter"
                    f" implements only {supported[key][-1]!r}. Choose a non-streaming"
                    " FastConformer, or add an adapter (docs/encoders.md)."
                )
    encoder = sections["encoder"]
    width, channels = encoder["d_model"], encoder["subsampling_conv_channels"]
    return transformers.ParakeetEncoderConfig(
        num_mel_bins=encoder["feat_in"],
        num_hidden_layers=encoder["n_layers"],
        hidden_size=width,
        intermediate_size=width * encoder["ff_expansion_factor"],
        num_attention_heads=encoder["n_heads"],
        conv_kernel_size=encoder["conv_kernel_size"],
        subsampling_factor=encoder["subsampling_factor"],
        subsampling_conv_channels=width if channels == -1 else channels,
        scale_input=encoder["xscaling"],
        attention_bias=encoder["use_bias"],
        convolution_bias=encoder["use_bias"],
    )
