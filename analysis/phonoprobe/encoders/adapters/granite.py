"""Granite Speech: IBM's Conformer, whose 20 ms frames each stack two mel frames."""

from typing import Any

import transformers

from phonoprobe.encoders import base
from phonoprobe.encoders.base import HOP_LENGTH, Encoder, EncoderShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.state_dicts import read_weights
from phonoprobe.encoders.weights import assign_weights

BLOCKS_PATH = "layers"
STRIDE = 2 * HOP_LENGTH


def get_shape(checkpoint: Checkpoint) -> EncoderShape:
    """Read the shape from config.json."""
    config = _build_config(checkpoint)
    return EncoderShape(config.num_layers + 1, config.hidden_dim, STRIDE)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder without the projector, the language model and its LoRA weights."""
    from transformers.initialization import no_init_weights

    base.require_package("torchaudio", checkpoint)
    extractor = base.load_feature_extractor(
        checkpoint, transformers.GraniteSpeechFeatureExtractor, {}
    )
    with no_init_weights():
        model = transformers.GraniteSpeechCTCEncoder(_build_config(checkpoint))
    tensors = read_weights(checkpoint, r"encoder\.")
    return Encoder(
        model=assign_weights(model, BLOCKS_PATH, tensors, checkpoint),
        blocks_path=BLOCKS_PATH,
        preprocess=lambda waveform: {"hidden_states": extractor(waveform)["input_features"]},
        count_frames=lambda sample_count: (sample_count // HOP_LENGTH + 1) // 2,
        stride=STRIDE,
        first_frame_center=HOP_LENGTH // 2,
        architecture="conformer",
    )


def _build_config(checkpoint: Checkpoint) -> Any:
    return transformers.GraniteSpeechEncoderConfig(**checkpoint.config["encoder_config"])
