"""Phi-4-multimodal's audio encoder, a Conformer with 80 ms frames, in both published formats."""

from typing import Any

import torch
import transformers

from phonoprobe.audio import Waveform
from phonoprobe.encoders import base
from phonoprobe.encoders.base import HOP_LENGTH, WINDOW_LENGTH, Encoder, EncoderShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.state_dicts import read_weights
from phonoprobe.encoders.weights import assign_weights, rename_keys

BLOCKS_PATH = "encoders"
KEY_PREFIX = r"(model\.)?embed_tokens_extend\.audio_embed\.encoder\."
# Both tables map Microsoft's names to those of transformers.
KEY_RENAMES = {
    r"\.net\.0\.linear\.": ".gate_up_proj.",
    r"\.net\.2\.": ".down_proj.",
    r"\.linear_([qkv])\.": r".\1_proj.",
    r"\.linear_out\.": ".o_proj.",
}
CONFIG_RENAMES = {
    "attention_dim": "hidden_size",
    "attention_heads": "num_attention_heads",
    "linear_units": "intermediate_size",
    "conv_channels": "nemo_conv_channels",
    "t5_bias_max_distance": "bias_max_distance",
    "t5_bias_symmetric": "bias_symmetric",
    "depthwise_seperable_out_channel": "depthwise_separable_out_channel",
}


def get_shape(checkpoint: Checkpoint) -> EncoderShape:
    """Read the shape from config.json."""
    config = _build_config(checkpoint)
    stride = HOP_LENGTH * config.time_reduction
    return EncoderShape(config.num_blocks + 1, config.hidden_size, stride)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder without the language model, the image encoder or the repository's code."""
    from transformers.initialization import no_init_weights

    extractor = base.load_feature_extractor(
        checkpoint, transformers.Phi4MultimodalFeatureExtractor, {}
    )
    with no_init_weights():
        model = transformers.Phi4MultimodalAudioModel(_build_config(checkpoint))
    tensors = rename_keys(read_weights(checkpoint, KEY_PREFIX), KEY_RENAMES)
    stride = get_shape(checkpoint).stride

    def compute_features(waveform: Waveform) -> dict[str, torch.Tensor]:
        (mels,) = base.create_preprocessor(extractor, "audio_input_features")(waveform).values()
        return {"hidden_states": mels, "mask": torch.ones(mels.shape[:2], dtype=torch.bool)}

    return Encoder(
        model=assign_weights(model, BLOCKS_PATH, tensors, checkpoint),
        blocks_path=BLOCKS_PATH,
        preprocess=compute_features,
        count_frames=lambda sample_count: (sample_count - WINDOW_LENGTH) // stride + 1,
        stride=stride,
        first_frame_center=WINDOW_LENGTH // 2,
        architecture="conformer",
    )


def _build_config(checkpoint: Checkpoint) -> Any:
    if "audio_config" in checkpoint.config:
        settings = checkpoint.config["audio_config"]
    else:
        nested = checkpoint.config["audio_processor"]["config"]
        settings = nested | nested["nemo_conv_settings"] | nested["relative_attention_bias_args"]
    settings = {CONFIG_RENAMES.get(key, key): value for key, value in settings.items()}
    return transformers.Phi4MultimodalAudioConfig(**settings)
