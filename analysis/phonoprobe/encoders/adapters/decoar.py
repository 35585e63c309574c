"""DeCoAR 2.0: wav2vec2-base's blocks over Kaldi filterbanks, in fairseq's format or fine-tuned."""

from collections import OrderedDict

import torch
import transformers

from phonoprobe.audio import Waveform
from phonoprobe.encoders.base import HOP_LENGTH, WINDOW_LENGTH, Encoder, require_package
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.state_dicts import read_pickle, read_weights
from phonoprobe.encoders.weights import assign_weights, rename_keys

WEIGHTS_FILE_NAME = "checkpoint_decoar2.pt"
BLOCKS_PATH = "encoder.layers"
MEL_COUNT, DEFAULT_WIDTH = 80, 768
STRIDE = 2 * HOP_LENGTH
KEY_RENAMES = {
    r"\.pos_conv\.0\.": ".pos_conv_embed.conv.",
    r"\.weight_g$": ".parametrizations.weight.original0",
    r"\.weight_v$": ".parametrizations.weight.original1",
    r"\.self_attn\.": ".attention.",
    r"\.self_attn_layer_norm\.": ".layer_norm.",
    r"\.fc1\.": ".feed_forward.intermediate_dense.",
    r"\.fc2\.": ".feed_forward.output_dense.",
}


def get_shape(checkpoint: Checkpoint) -> None:
    """Return None: only the weights record the width."""


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load the encoder without the quantizer and the reconstruction head."""
    from transformers.initialization import no_init_weights
    from transformers.models.wav2vec2.modeling_wav2vec2 import Wav2Vec2Encoder

    require_package("torchaudio", checkpoint)
    if WEIGHTS_FILE_NAME in checkpoint.files:
        tensors = read_pickle(checkpoint, WEIGHTS_FILE_NAME).get("model", {})
        tensors = rename_keys(tensors, KEY_RENAMES)
    else:
        tensors = read_weights(checkpoint, "")
    width = len(tensors.get("post_extract_proj.bias", range(DEFAULT_WIDTH)))
    config = transformers.AutoConfig.for_model(  # the defaults are those of wav2vec2-base
        "wav2vec2", hidden_size=width, intermediate_size=4 * width, attn_implementation="sdpa"
    )
    with no_init_weights():
        modules = OrderedDict[str, torch.nn.Module](
            post_extract_proj=torch.nn.Linear(MEL_COUNT, width), encoder=Wav2Vec2Encoder(config)
        )
    return Encoder(
        model=assign_weights(torch.nn.Sequential(modules), BLOCKS_PATH, tensors, checkpoint),
        blocks_path=BLOCKS_PATH,
        preprocess=_compute_filterbanks,
        count_frames=lambda sample_count: (sample_count - WINDOW_LENGTH) // STRIDE + 1,
        stride=STRIDE,
        first_frame_center=WINDOW_LENGTH // 2,
        architecture="transformer",
    )


def _compute_filterbanks(waveform: Waveform) -> dict[str, torch.Tensor]:
    """Standardize the filterbanks over the waveform, and keep every second frame."""
    from torchaudio.compliance import kaldi

    mels = kaldi.fbank(torch.tensor(waveform)[None], num_mel_bins=MEL_COUNT, window_type="hamming")
    return {"input": ((mels - mels.mean(0)) / (mels.std(0) + 1e-10))[None, ::2]}
