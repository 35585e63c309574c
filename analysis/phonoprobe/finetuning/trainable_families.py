"""The encoder families that can be fine-tuned, and the format of their checkpoints."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

from phonoprobe.encoders.adapters import whisper
from phonoprobe.encoders.base import load_feature_extractor
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.decoder import DECODER_FILE_NAME
from phonoprobe.encoders.registry import detect_family
from phonoprobe.encoders.state_dicts import TRAINING_ONLY_KEYS
from phonoprobe.errors import UserError

# Family -> the modules of its front end, which stays frozen.
FRONT_ENDS = {
    "decoar2": (),
    "hubert": ("feature_extractor",),
    "wav2vec2": ("feature_extractor",),
    "wavlm": ("feature_extractor",),
    "whisper": ("conv1", "conv2", "embed_positions"),
}


def get_front_end(checkpoint: Checkpoint) -> tuple[str, ...]:
    """Return the names of the frozen modules. Raise `UserError` for an unsupported family."""
    if (family := detect_family(checkpoint)) not in FRONT_ENDS:
        raise UserError(
            f"{checkpoint.model} is of the family {family}, and only {', '.join(FRONT_ENDS)} can be"
            " fine-tuned. Remove it from the profile's finetuning.encoders."
        )
    return FRONT_ENDS[family]


def save_checkpoint(
    base: Checkpoint, encoder: torch.nn.Module, decoder: torch.nn.Module, directory: Path
) -> None:
    """Write `encoder` and `decoder` to `directory`, in the format of the family of `base`."""
    directory.mkdir(parents=True, exist_ok=True)
    family = detect_family(base)
    config = base.config | {"model_type": family}
    if family != "decoar2":  # its filterbank has no configuration file
        config |= {"architectures": [type(encoder).__name__], "dtype": "float32"}
        config.pop("torch_dtype", None)
        load_extractor = whisper.load_extractor if family == "whisper" else load_feature_extractor
        load_extractor(base).save_pretrained(directory)
    (directory / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    for name, module in (("model.safetensors", encoder), (DECODER_FILE_NAME, decoder)):
        tensors = {
            key: tensor.cpu().contiguous()
            for key, tensor in module.state_dict().items()
            if not key.endswith(TRAINING_ONLY_KEYS)
        }
        save_file(tensors, directory / name, {"format": "pt"})
        shutil.copymode(
            directory / "config.json", directory / name
        )  # safetensors ignores the umask
