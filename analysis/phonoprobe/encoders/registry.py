"""Selection of the adapter for a checkpoint."""

from typing import Literal

from phonoprobe.encoders.adapters import (
    decoar,
    granite,
    loquacious,
    nemo,
    parakeet,
    phi4,
    w2v_bert,
    wav2vec2,
    whisper,
)
from phonoprobe.encoders.base import Adapter, Encoder, EncoderShape
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.decoder import DECODER_FILE_NAME
from phonoprobe.errors import UserError

ADAPTERS: dict[str, Adapter] = {
    **dict.fromkeys(["canary", "parakeet_ctc", "parakeet_rnnt", "parakeet_tdt"], parakeet),
    **dict.fromkeys(["hubert", "wav2vec2", "wav2vec2-conformer", "wavlm"], wav2vec2),
    **dict.fromkeys(["data2vec-audio", "unispeech-sat"], wav2vec2),
    **dict.fromkeys(["phi4_multimodal", "phi4mm"], phi4),
    "decoar2": decoar,
    "granite_speech": granite,
    "nemo": nemo,
    "speechbrain": loquacious,
    "wav2vec2-bert": w2v_bert,
    "whisper": whisper,
}


def detect_family(checkpoint: Checkpoint) -> str:
    """Return the checkpoint's key in `ADAPTERS`, from its `model_type` or else its file names."""
    model_type = checkpoint.config.get("model_type")
    if model_type in ADAPTERS:
        return str(model_type)
    if nemo.list_archives(checkpoint) or "perception" in checkpoint.config:
        return "nemo"
    if loquacious.HYPERPARAMS_FILE_NAME in checkpoint.files:
        return "speechbrain"
    if decoar.WEIGHTS_FILE_NAME in checkpoint.files:
        return "decoar2"
    if model_type is None:
        raise UserError(
            f"{checkpoint.model} holds no checkpoint: no config.json with a model_type, .nemo file,"
            f" {loquacious.HYPERPARAMS_FILE_NAME} or {decoar.WEIGHTS_FILE_NAME}. Pass the directory"
            " of a saved checkpoint."
        )
    raise UserError(
        f"{checkpoint.model} has model_type {model_type!r}, which has no adapter. Choose one of"
        f" {', '.join(sorted(ADAPTERS))}, use CustomEncoder, or add an adapter (docs/encoders.md)."
    )


def get_training_objective(checkpoint: Checkpoint) -> Literal["recognition", "self-supervised"]:
    """Infer from the checkpoint's saved head whether it was trained on transcripts."""
    class_names = "".join(checkpoint.config.get("architectures") or ())
    pretrained = ADAPTERS[detect_family(checkpoint)] in (wav2vec2, w2v_bert, decoar)
    has_ctc_head = "CTC" in class_names or DECODER_FILE_NAME in checkpoint.files
    return "self-supervised" if pretrained and not has_ctc_head else "recognition"


def get_encoder_shape(checkpoint: Checkpoint) -> EncoderShape | None:
    """Return the encoder's shape, or None if that requires reading the weights."""
    return ADAPTERS[detect_family(checkpoint)].get_shape(checkpoint)


def load_encoder(checkpoint: Checkpoint) -> Encoder:
    """Load only the encoder, in float32 and in evaluation mode."""
    return ADAPTERS[detect_family(checkpoint)].load_encoder(checkpoint)
