"""Whisper: 20 ms frames over a fixed 30 s window."""

from functools import partial
from typing import Any

import torch
import transformers
from torch.nn import functional

from phonoprobe.audio import SAMPLE_RATE, Waveform
from phonoprobe.encoders import base
from phonoprobe.encoders.base import HOP_LENGTH, WINDOW_LENGTH, Encoder, EncoderShape
from phonoprobe.encoders.batching import CURRENT_PADDING
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.optimized.attention import enable_per_head_attention
from phonoprobe.encoders.optimized.convolutions import pack_layers
from phonoprobe.encoders.weights import load_pretrained_model

STRIDE = 2 * HOP_LENGTH
KEY_PREFIX = r"encoder\.|(?!decoder\.|proj_out\.)"  # a fine-tuned checkpoint has no prefix


def get_shape(checkpoint: Checkpoint) -> EncoderShape:
    """Read the shape from config.json."""
    config = checkpoint.config
    return EncoderShape(config["encoder_layers"] + 1, config["d_model"], STRIDE)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder. Input is padded as in training, and the padding's frames are discarded."""
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    return Encoder(
        model=load_pretrained_model(WhisperEncoder, checkpoint, KEY_PREFIX),
        blocks_path="layers",
        preprocess=partial(_compute_spectrogram, load_extractor(checkpoint)),
        count_frames=lambda sample_count: -(-sample_count // STRIDE),
        stride=STRIDE,
        first_frame_center=0,
        architecture="transformer",
        supports_bfloat16=True,
        padding="fixed",
        optimize_model=_optimize_model,
    )


def load_extractor(checkpoint: Checkpoint) -> Any:
    """Load the feature extractor. If none was saved, `num_mel_bins` determines it."""
    defaults = {"feature_size": checkpoint.config.get("num_mel_bins", 80)}
    return base.load_feature_extractor(checkpoint, transformers.WhisperFeatureExtractor, defaults)


def _compute_spectrogram(extractor: Any, waveform: Waveform) -> dict[str, torch.Tensor]:
    """Compute the log-mel input. Padding frames are identical, so most are replicated."""
    full_length = extractor.n_samples
    length = (
        full_length if extractor.dither else min(len(waveform) + 2 * WINDOW_LENGTH, full_length)
    )
    output = extractor(waveform, sampling_rate=SAMPLE_RATE, max_length=length, return_tensors="pt")
    padding = (0, full_length // HOP_LENGTH - length // HOP_LENGTH)
    return {"input_features": functional.pad(output.input_features, padding, "replicate")}


class _TruncatedLastBlock(torch.nn.Module):
    """The last block, which computes its output at padding frames only if a decoder needs it.

    It does so in a separate product, so that decoding does not change the states' rounding.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        padding, normalized = CURRENT_PADDING.get(), self.block.self_attn_layer_norm(x)
        output = self._compute_frames(x, normalized, slice(padding.max_frame_count))
        if not padding.needs_full_output or padding.max_frame_count >= x.shape[1]:
            return output
        remainder = self._compute_frames(x, normalized, slice(padding.max_frame_count, None))
        return torch.cat([output, remainder], dim=1)

    def _compute_frames(
        self, x: torch.Tensor, normalized: torch.Tensor, frames: slice
    ) -> torch.Tensor:
        block = self.block
        x = x[:, frames] + block.self_attn(normalized[:, frames], normalized)[0]
        return x + block.fc2(block.activation_fn(block.fc1(block.final_layer_norm(x))))


def _optimize_model(model: Any, dtype: torch.dtype) -> None:
    enable_per_head_attention(model)
    pack_layers(model.layers, dtype)
    for block in model.layers if model.config.activation_function == "gelu" else ():
        block.fc1.applies_gelu, block.activation_fn = True, torch.nn.Identity()
    model.layers[-1] = _TruncatedLastBlock(model.layers[-1])
