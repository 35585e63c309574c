"""w2v-BERT 2.0: a Conformer whose 20 ms frames each stack two mel frames."""

import transformers

from phonoprobe.encoders import base
from phonoprobe.encoders.base import HOP_LENGTH, WINDOW_LENGTH, Encoder, EncoderShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.weights import load_pretrained_model

STRIDE = 2 * HOP_LENGTH
RECEPTIVE_FIELD = WINDOW_LENGTH + HOP_LENGTH


def get_shape(checkpoint: Checkpoint) -> EncoderShape:
    """Read the shape from config.json."""
    config = transformers.AutoConfig.for_model(**checkpoint.config)
    return EncoderShape(config.num_hidden_layers + 1, config.hidden_size, STRIDE)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder without any head. A last frame that is half padding is discarded."""
    model = load_pretrained_model(transformers.Wav2Vec2BertModel, checkpoint)
    mel_count = model.config.feature_projection_input_dim // 2
    defaults = {"feature_size": mel_count, "num_mel_bins": mel_count, "padding_value": 1}
    extractor = base.load_feature_extractor(
        checkpoint, transformers.SeamlessM4TFeatureExtractor, defaults
    )
    return Encoder(
        model=model,
        blocks_path="encoder.layers",
        preprocess=base.create_preprocessor(extractor, "input_features", "attention_mask"),
        count_frames=lambda sample_count: (sample_count - RECEPTIVE_FIELD) // STRIDE + 1,
        stride=STRIDE,
        first_frame_center=RECEPTIVE_FIELD // 2,
        architecture="conformer",
        taps={"attention": "conv_module", "convolution": "ffn2_layer_norm"},
    )
