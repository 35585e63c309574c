"""wav2vec2 and the models with its convolutional front end, such as HuBERT and WavLM."""

import math
import warnings
from typing import Any

import torch
import transformers

from phonoprobe.encoders import base
from phonoprobe.encoders.base import Encoder, EncoderShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.optimized.attention import enable_per_head_attention
from phonoprobe.encoders.optimized.convolutions import FftConvolution, pack_layers
from phonoprobe.encoders.optimized.front_end import ChunkedFrontEnd, compute_receptive_field
from phonoprobe.encoders.weights import load_pretrained_model


def get_shape(checkpoint: Checkpoint) -> EncoderShape:
    """Read the shape from config.json."""
    config = transformers.AutoConfig.for_model(**checkpoint.config)
    stride = math.prod(config.conv_stride)
    return EncoderShape(config.num_hidden_layers + 1, config.hidden_size, stride)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder without any recognition or pretraining head."""
    config_class = transformers.CONFIG_MAPPING[checkpoint.config["model_type"]]
    model = load_pretrained_model(transformers.MODEL_MAPPING[config_class], checkpoint)
    window, stride = compute_receptive_field(model.config.conv_kernel, model.config.conv_stride)
    conformer = model.config.model_type == "wav2vec2-conformer"
    is_rotary = conformer and model.config.position_embeddings_type == "rotary"
    # Stacked convolutions after the front end would carry padding into the last frames.
    is_data2vec = model.config.model_type == "data2vec-audio"
    reads_padding = is_data2vec or getattr(model.config, "add_adapter", False)
    return Encoder(
        model=model,
        blocks_path="encoder.layers",
        preprocess=base.create_preprocessor(
            base.load_feature_extractor(checkpoint, transformers.Wav2Vec2FeatureExtractor),
            "input_values",
        ),
        count_frames=lambda sample_count: (sample_count - window) // stride + 1,
        stride=stride,
        first_frame_center=window // 2,
        architecture="conformer" if conformer else "transformer",
        supports_bfloat16=model.config.model_type == "wav2vec2" or is_rotary,
        padding="unsupported" if reads_padding else "masked",
        optimize_model=_optimize_model,
        taps={"attention": "conv_module", "convolution": "ffn2_layer_norm"} if conformer else {},
    )


def zero_key_bias(model: torch.nn.Module) -> None:
    """Zero and freeze the key bias. Softmax cancels it, but in 16 bits it rounds the keys away."""
    for name, parameter in model.named_parameters():
        if name.endswith(("k_proj.bias", "linear_k.bias")):
            parameter.requires_grad_(False).data = torch.zeros_like(parameter)


def _optimize_model(model: Any, dtype: torch.dtype) -> None:
    model_type, encoder = model.config.model_type, model.encoder
    zero_key_bias(model)
    if model_type == "wavlm":  # its own attention triggers a torch warning about mask dtypes
        warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
    else:
        enable_per_head_attention(model)
    conv_layers = model.feature_extractor.conv_layers
    model.feature_extractor = ChunkedFrontEnd(conv_layers, model.config, dtype)
    # wav2vec2-conformer never uses its positional convolution, and data2vec's kernels are short.
    if model_type not in ("wav2vec2-conformer", "data2vec-audio"):
        encoder.pos_conv_embed.conv = FftConvolution(encoder.pos_conv_embed.conv)
    for block in encoder.layers:  # WavLM's attention reads the weights of its linear layers
        pack_layers(block.feed_forward if model_type == "wavlm" else block, dtype)
