"""Stub checkpoints in NeMo's format. nemo_states.npz has the states that NeMo computes for them.

To regenerate it, with NeMo installed: `python -m tests.encoders.stub_checkpoints_nemo`.
"""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import torch
from ruamel.yaml import YAML
from safetensors.torch import save_file

from tests.encoders.stub_weights import (
    BLOCK_COUNT,
    WAVEFORM,
    WIDTH,
    ReferenceModel,
    create_random_weight,
)

RECORDED_STATES_PATH = Path(__file__).with_name("nemo_states.npz")  # by NeMo 3.0.0
MODULES = "nemo.collections.asr.modules"
CHANNELS, MELS = 16, 128


def build_config(bias, **overrides):
    """Canary models have biases; parakeet-tdt-0.6b-v2 has none."""
    return {
        "preprocessor": {
            "_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor", "sample_rate": 16000,
            "normalize": "per_feature", "window_size": 0.025, "window_stride": 0.01,
            "window": "hann", "features": MELS, "n_fft": 512, "log": True, "frame_splicing": 1,
            "dither": 1e-5, "pad_to": 0, "pad_value": 0.0,
        },
        "encoder": {
            "_target_": f"{MODULES}.ConformerEncoder", "feat_in": MELS, "feat_out": -1,
            "n_layers": BLOCK_COUNT, "d_model": WIDTH, "subsampling": "dw_striding",
            "subsampling_factor": 8, "subsampling_conv_channels": CHANNELS, "n_heads": 2,
            "causal_downsampling": False, "ff_expansion_factor": 4, "conv_kernel_size": 9,
            "self_attention_model": "rel_pos", "att_context_size": [-1, -1], "xscaling": bias,
            "conv_norm_type": "batch_norm", "conv_context_size": None,
            **({} if bias else {"use_bias": False}), **overrides,
        },
    }  # fmt: skip


def create_weights(bias):
    w, c = WIDTH, CHANNELS
    layers = {f"pre_encode.conv.{i}": (c, 1, 3, 3) for i in (0, 2, 5)}
    layers |= {f"pre_encode.conv.{i}": (c, c, 1, 1) for i in (3, 6)}
    layers["pre_encode.out"] = (w, c * MELS // 8)
    shapes = {}
    for block in (f"layers.{i}" for i in range(BLOCK_COUNT)):
        norms = ("feed_forward1", "feed_forward2", "self_att", "conv", "out")
        layers |= {f"{block}.norm_{name}": (w,) for name in norms}
        layers[f"{block}.conv.batch_norm"] = (w,)
        matrices = {f"self_attn.linear_{name}": (w, w) for name in ("q", "k", "v", "out")}
        matrices |= {f"feed_forward{i}.linear1": (4 * w, w) for i in (1, 2)}
        matrices |= {f"feed_forward{i}.linear2": (w, 4 * w) for i in (1, 2)}
        matrices |= {"conv.pointwise_conv1": (2 * w, w, 1), "conv.pointwise_conv2": (w, w, 1)}
        matrices["conv.depthwise_conv"] = (w, 1, 9)
        for name, shape in matrices.items():
            shapes[f"{block}.{name}.weight"] = shape
            shapes |= {f"{block}.{name}.bias": shape[:1]} if bias else {}
        shapes[f"{block}.self_attn.linear_pos.weight"] = (w, w)
        shapes |= {f"{block}.self_attn.pos_bias_{name}": (2, w // 2) for name in "uv"}
        shapes |= {f"{block}.conv.batch_norm.running_{name}": (w,) for name in ("mean", "var")}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {name: create_random_weight(name, shape) for name, shape in shapes.items()}


def save_archive(path, bias, mode="w", **overrides):
    config, pickled = io.BytesIO(), io.BytesIO()
    YAML(typ="safe").dump(build_config(bias, **overrides), config)
    tensors = {f"encoder.{name}": tensor for name, tensor in create_weights(bias).items()}
    torch.save(tensors | {"decoder.embed.weight": torch.ones(2, 2)}, pickled)
    with tarfile.open(path, mode) as tar:
        for name, content in (("model_config.yaml", config), ("model_weights.ckpt", pickled)):
            member = tarfile.TarInfo(f"./{name}")
            member.size = content.tell()
            tar.addfile(member, io.BytesIO(content.getvalue()))


def _create_reference_model(bias):
    return ReferenceModel(lambda: list(torch.tensor(np.load(RECORDED_STATES_PATH)[f"bias={bias}"])))


def save_parakeet(directory):
    save_archive(directory / "parakeet.nemo", bias=False)
    return _create_reference_model(bias=False)


def save_canary(directory):
    """Save a compressed archive, as older releases do, with an unsupported config.json."""
    save_archive(directory / "canary.nemo", bias=True, mode="w:gz")
    (directory / "config.json").write_text('{"model_type": "fastconformer"}')
    return _create_reference_model(bias=True)


def save_canary_qwen(directory):
    config = {"pretrained_llm": "Qwen/Qwen3-1.7B", "perception": build_config(bias=True)}
    (directory / "config.json").write_text(json.dumps(config))
    tensors = {
        f"perception.encoder.{name}": tensor for name, tensor in create_weights(bias=True).items()
    }
    save_file(tensors | {"llm.model.norm.weight": torch.ones(2)}, directory / "model.safetensors")
    return _create_reference_model(bias=True)


def _run_nemo(bias):
    from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor, ConformerEncoder

    preprocessor_config, encoder_config = (
        {k: v for k, v in s.items() if k != "_target_"} for s in build_config(bias).values()
    )
    encoder, states = ConformerEncoder(**encoder_config).eval(), []
    encoder.load_state_dict(create_weights(bias))
    encoder.layers[0].register_forward_pre_hook(
        lambda _, args, kwargs: states.append(kwargs["x"]), with_kwargs=True
    )
    for block in encoder.layers[:-1]:
        block.register_forward_hook(lambda _, args, output: states.append(output))
    mels, length = AudioToMelSpectrogramPreprocessor(**preprocessor_config).eval()(
        input_signal=torch.tensor(WAVEFORM)[None], length=torch.tensor([len(WAVEFORM)])
    )
    output, frames = encoder(audio_signal=mels, length=length)
    return torch.stack([*states, output.mT])[:, :, :frames].detach().numpy()


if __name__ == "__main__":
    np.savez(RECORDED_STATES_PATH, **{f"bias={bias}": _run_nemo(bias) for bias in (False, True)})
