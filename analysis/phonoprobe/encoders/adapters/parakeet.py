"""Parakeet and Canary in transformers' format: NVIDIA's FastConformer, with 80 ms frames."""

from typing import Any

import torch
import transformers

from phonoprobe.encoders import base
from phonoprobe.encoders.base import HOP_LENGTH, MAX_SAMPLE_COUNT, Encoder, EncoderShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.optimized.attention import enable_per_head_attention
from phonoprobe.encoders.optimized.convolutions import pack_layers
from phonoprobe.encoders.state_dicts import read_weights
from phonoprobe.encoders.weights import assign_weights

BLOCKS_PATH = "layers"


def get_shape(checkpoint: Checkpoint) -> EncoderShape:
    """Read the shape from config.json."""
    return get_fastconformer_shape(_build_config(checkpoint))


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder without the CTC head, transducer or decoder."""
    from transformers.initialization import no_init_weights

    with no_init_weights():
        model = transformers.ParakeetEncoder(_build_config(checkpoint))
    tensors = read_weights(checkpoint, r"encoder\.")
    assign_weights(model, BLOCKS_PATH, tensors, checkpoint)
    is_ctc = checkpoint.config["model_type"] == "parakeet_ctc"
    extractor = base.load_feature_extractor(
        checkpoint,
        transformers.ParakeetFeatureExtractor,
        {"feature_size": model.config.num_mel_bins},
    )
    return create_fastconformer_encoder(model, extractor, supports_bfloat16=is_ctc)


def get_fastconformer_shape(config: Any) -> EncoderShape:
    """Return the shape that a `ParakeetEncoderConfig` defines."""
    stride = HOP_LENGTH * config.subsampling_factor
    return EncoderShape(config.num_hidden_layers + 1, config.hidden_size, stride)


def create_fastconformer_encoder(
    model: Any, extractor: Any, supports_bfloat16: bool = False
) -> Encoder:
    """Wrap a `ParakeetEncoder`. Its mask excludes the last mel frame, which is padding."""
    factor = model.config.subsampling_factor
    return Encoder(
        model=model,
        blocks_path=BLOCKS_PATH,
        preprocess=base.create_preprocessor(extractor, "input_features", "attention_mask"),
        count_frames=lambda sample_count: -(-(sample_count // HOP_LENGTH) // factor),
        stride=HOP_LENGTH * factor,
        first_frame_center=0,
        architecture="conformer",
        supports_bfloat16=supports_bfloat16,
        padding="masked",
        optimize_model=_optimize_model,
        taps={"attention": "norm_conv", "convolution": "norm_feed_forward2"},
    )


class _CachedPositionKeys(torch.nn.Module):
    """Relative-position keys for the maximum length. A shorter input uses the central slice."""

    def __init__(self, keys: torch.Tensor) -> None:
        super().__init__()
        self.keys = torch.nn.Buffer(keys)

    def forward(self, positions: torch.Tensor) -> torch.Tensor:
        batch_size, position_count, _ = positions.shape
        start = (self.keys.shape[1] - position_count) // 2
        return self.keys.narrow(1, start, position_count).expand(batch_size, -1, -1)


def _optimize_model(model: Any, dtype: torch.dtype) -> None:
    max_frame_count = MAX_SAMPLE_COUNT // (HOP_LENGTH * model.config.subsampling_factor) + 1
    positions = model.encode_positions(torch.empty(1, max_frame_count, device=model.device))
    for block in model.layers:
        keys = block.self_attn.relative_k_proj(positions).to(dtype)
        block.self_attn.relative_k_proj = _CachedPositionKeys(keys)
    enable_per_head_attention(model)
    model.subsampling.to(memory_format=torch.channels_last)
    pack_layers(model, dtype)


def _build_config(checkpoint: Checkpoint) -> Any:
    return transformers.AutoConfig.for_model(**checkpoint.config).encoder_config
