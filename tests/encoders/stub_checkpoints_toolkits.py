"""Stub checkpoints in the formats of SpeechBrain and fairseq."""

from argparse import Namespace

import torch
from torch.nn import functional

from tests.encoders.stub_weights import (
    BLOCK_COUNT,
    WAVEFORM,
    WIDTH,
    ReferenceModel,
    create_random_weight,
    randomize_weights,
)

# The model of SpeechBrain's Loquacious recipe, smaller, in the layout that EncoderDecoderASR reads.
HYPERPARAMS = f"""
sample_rate: 16000
n_mels: 80
d_model: {WIDTH}
activation: !name:torch.nn.GELU
CNN: !new:speechbrain.lobes.models.convolution.ConvolutionFrontEnd
    input_shape: (8, 10, 80)
    num_blocks: 2
    num_layers_per_block: 1
    out_channels: (16, 8)
    kernel_sizes: (3, 3)
    strides: (2, 2)
    residuals: (False, False)
Transformer: !new:speechbrain.lobes.models.transformer.TransformerASR.TransformerASR
    input_size: 160
    tgt_vocab: 16
    d_model: !ref <d_model>
    nhead: 2
    num_encoder_layers: {BLOCK_COUNT}
    num_decoder_layers: 1
    d_ffn: 64
    conformer_activation: !ref <activation>
    activation: !ref <activation>
    encoder_module: conformer
    attention_type: RelPosMHAXL
    normalize_before: True
    causal: False
ctc_lin: !new:speechbrain.nnet.linear.Linear
    input_size: !ref <d_model>
    n_neurons: 16
normalizer: !new:speechbrain.processing.features.InputNormalization
    norm_type: global
compute_features: !new:speechbrain.lobes.features.Fbank
    sample_rate: !ref <sample_rate>
    n_fft: 400
    n_mels: !ref <n_mels>
Tencoder: !new:speechbrain.lobes.models.transformer.TransformerASR.EncoderWrapper
    transformer: !ref <Transformer>
encoder: !new:speechbrain.nnet.containers.LengthsCapableSequential
    input_shape: [null, null, !ref <n_mels>]
    compute_features: !ref <compute_features>
    normalize: !ref <normalizer>
    cnn: !ref <CNN>
    transformer_encoder: !ref <Tencoder>
asr_model: !new:torch.nn.ModuleList
    - [!ref <CNN>, !ref <Transformer>, !ref <ctc_lin>]
modules:
    transformer: !ref <Transformer>
    encoder: !ref <encoder>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
    loadables:
        normalizer: !ref <normalizer>
        asr: !ref <asr_model>
"""


def save_loquacious(directory):
    from hyperpyyaml import load_hyperpyyaml

    modules = load_hyperpyyaml(HYPERPARAMS)
    waveform, blocks = torch.tensor(WAVEFORM)[None], modules["Transformer"].encoder
    # A forward pass in training mode fits the normalizer's statistics.
    modules["normalizer"](modules["compute_features"](waveform / 2), torch.ones(1))
    modules["normalizer"]._save(directory / "normalizer.ckpt")
    torch.save(randomize_weights(modules["asr_model"]).state_dict(), directory / "asr.ckpt")
    (directory / "hyperparams.yaml").write_text(HYPERPARAMS)
    (directory / "config.json").write_text('{"speechbrain_interface": "EncoderDecoderASR"}')

    def compute_states():
        modules["Transformer"].output_hidden_states = blocks.output_hidden_states = True
        *front_end, _ = modules["encoder"].eval().values()
        output, hidden_states = modules["Tencoder"](
            torch.nn.Sequential(*front_end)(waveform), torch.ones(1)
        )
        return [*hidden_states[:-1], output]

    return ReferenceModel(compute_states, blocks.norm)


def save_decoar2(directory):
    """The names are fairseq's, and the forward pass follows s3prl's source."""
    w = 48
    layers = {"post_extract_proj": (w, 80), "encoder.layer_norm": (w,), "final_proj": (80, w)}
    blocks = [f"encoder.layers.{i}" for i in range(12)]
    for block in blocks:
        layers |= {f"{block}.self_attn.{name}_proj": (w, w) for name in ("q", "k", "v", "out")}
        layers |= {f"{block}.fc1": (4 * w, w), f"{block}.fc2": (w, 4 * w)}
        layers |= {f"{block}.self_attn_layer_norm": (w,), f"{block}.final_layer_norm": (w,)}
    position = "encoder.pos_conv.0"
    shapes = {f"{position}.weight_g": (1, 1, 128), f"{position}.weight_v": (w, w // 16, 128)}
    shapes[f"{position}.bias"] = (w,)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {name: create_random_weight(name, shape) for name, shape in shapes.items()}
    saved = {"args": Namespace(arch="decoar2"), "model": weights}
    torch.save(saved, directory / "checkpoint_decoar2.pt")

    def apply_layer(name, x):
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return (functional.layer_norm(x, (w,)) * weight if "norm" in name else x @ weight.T) + bias

    def compute_states():
        from torchaudio.compliance.kaldi import fbank

        mels = fbank(torch.tensor(WAVEFORM)[None], num_mel_bins=80, window_type="hamming")
        x = apply_layer("post_extract_proj", ((mels - mels.mean(0)) / mels.std(0))[::2])
        g, v, bias = (weights[f"{position}.{name}"] for name in ("weight_g", "weight_v", "bias"))
        kernel = g * v / v.square().sum((0, 1)).sqrt()
        positions = functional.conv1d(x.T, kernel, bias, padding=64, groups=16).T[:-1]
        hidden_states = [apply_layer("encoder.layer_norm", x + functional.gelu(positions))]
        for block in blocks:
            x = hidden_states[-1]
            q, k, v = (apply_layer(f"{block}.self_attn.{n}_proj", x).view(-1, 12, 4) for n in "qkv")
            attention = (torch.einsum("thd,shd->hts", q, k) / 4**0.5).softmax(-1)
            context = torch.einsum("hts,shd->thd", attention, v).flatten(1)
            x = x + apply_layer(f"{block}.self_attn.out_proj", context)
            x = apply_layer(f"{block}.self_attn_layer_norm", x)
            x = x + apply_layer(f"{block}.fc2", functional.gelu(apply_layer(f"{block}.fc1", x)))
            hidden_states.append(apply_layer(f"{block}.final_layer_norm", x))
        return [state[None] for state in hidden_states]

    return ReferenceModel(compute_states)
