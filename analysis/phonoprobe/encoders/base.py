"""The interface of an encoder adapter, and the preprocessing that adapters share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
import transformers

from phonoprobe.audio import SAMPLE_RATE, Waveform
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.hub import format_root_cause
from phonoprobe.errors import UserError

Preprocessor = Callable[[Waveform], Mapping[str, torch.Tensor]]
# Every family's spectrogram has 25 ms windows with a 10 ms hop.
HOP_LENGTH, WINDOW_LENGTH = 160, 400
# Front ends fail on shorter audio. On longer audio, Whisper truncates and Phi-4 batches time.
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = SAMPLE_RATE // 20, 30 * SAMPLE_RATE
PREPROCESSOR_FILE_NAMES = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class Encoder:
    """An encoder without its decoder. Times are in samples at 16 kHz.

    Attributes:
        model: The torch module.
        blocks_path: The path of the list of blocks in `model`, or None if `model` returns its
            states.
        preprocess: Maps one waveform to the keyword arguments of `model`.
        count_frames: Maps the sample count of unpadded audio to its frame count.
        stride: The distance between frame centers.
        first_frame_center: The center of frame 0.
        architecture: "transformer" or "conformer" for the built-in families.
        supports_bfloat16: Whether bfloat16 was measured to reproduce the results of float32.
        padding: "masked" if the optimized model ignores masked padding, and "fixed" if its input
            is always 30 s. Both allow batching. With "unsupported", padding affects states.
        optimize_model: Modifies `model` in place for inference with matrix products in a dtype.
        taps: For a Conformer block, the submodule that follows "attention" and "convolution".
    """

    model: torch.nn.Module
    blocks_path: str | None
    preprocess: Preprocessor
    count_frames: Callable[[int], int]
    stride: int
    first_frame_center: int
    architecture: str
    supports_bfloat16: bool = False
    padding: Literal["unsupported", "masked", "fixed"] = "unsupported"
    optimize_model: Callable[[Any, torch.dtype], None] = lambda model, dtype: None
    taps: Mapping[str, str] = field(default_factory=dict)


class EncoderShape(NamedTuple):
    """The dimensions of an encoder's output. L blocks give a `layer_count` of L + 1."""

    layer_count: int
    width: int
    stride: int


class Adapter(Protocol):
    """The interface of a module in `adapters`."""

    def load_encoder(self, checkpoint: Checkpoint) -> Encoder:
        """Load only the encoder, in float32 and in evaluation mode."""

    def get_shape(self, checkpoint: Checkpoint) -> EncoderShape | None:
        """Return the encoder's shape, or None if that requires reading the weights."""


def generate_noise(sample_count: int) -> Waveform:
    """Return seeded Gaussian noise, for measuring an encoder's output shape and magnitude."""
    return np.random.default_rng(0).normal(0, 0.1, sample_count).astype(np.float32)


def require_package(package: str, checkpoint: Checkpoint) -> None:
    """Raise `UserError` unless the optional dependency `package` is installed."""
    if find_spec(package) is None:
        raise UserError(
            f"{checkpoint.model} needs the optional package {package}. Run `pip install {package}`."
        )


def load_feature_extractor(
    checkpoint: Checkpoint, extractor_class: Any = None, defaults: Mapping[str, Any] | None = None
) -> Any:
    """Load the checkpoint's feature extractor as `extractor_class`, by default the saved class.

    If none was saved, `defaults` are its arguments. Pass them if config.json determines them.
    """
    if directory := checkpoint.fetch_directory(PREPROCESSOR_FILE_NAMES):
        try:
            loader = extractor_class or transformers.AutoFeatureExtractor
            return loader.from_pretrained(directory, trust_remote_code=False)
        except Exception as error:  # transformers reports most failures as a missing file
            raise UserError(
                f"The feature extractor of {checkpoint.model} cannot be loaded"
                f" ({format_root_cause(error)})."
            ) from error
    if defaults is None:
        raise UserError(
            f"{checkpoint.model} has no preprocessor_config.json, and config.json does not record"
            " whether its audio is normalized. Copy the file from its base model."
        )
    return extractor_class(**defaults)


def create_preprocessor(extractor: Any, *names: str) -> Preprocessor:
    """Return a preprocessor that selects the outputs `names` of a feature extractor."""

    def extract_features(waveform: Waveform) -> dict[str, torch.Tensor]:
        features = extractor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return {name: features[name] for name in names}

    return extract_features
