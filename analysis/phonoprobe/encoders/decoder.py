"""The character-level CTC decoder of a fine-tuned checkpoint, and its text normalization."""

import string
from collections.abc import Callable
from itertools import groupby

import torch
from anyascii import anyascii
from safetensors.torch import load_file

from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.state_dicts import wrap_checkpoint_errors
from phonoprobe.text import is_annotation, tokenize_transcript

DECODER_FILE_NAME = "decoder.safetensors"
ALPHABET = " '" + string.ascii_lowercase  # classes 1 and up; class 0 is the CTC blank


def normalize_text(text: str) -> str:
    """Return lowercase ASCII words separated by single spaces, as in CTC targets and references."""
    words = (anyascii(word) for word in tokenize_transcript(text) if not is_annotation(word))
    return " ".join(" ".join(words).lower().replace("-", " ").split())


def encode_characters(text: str) -> list[int]:
    """Return the CTC class index of each character of `text`."""
    return [ALPHABET.index(character) + 1 for character in text]


def decode_greedy(scores: torch.Tensor) -> str:
    """Decode `scores` (frames × classes): take the argmax, merge repeats, and remove blanks."""
    labels = (label for label, _ in groupby(scores.argmax(-1).tolist()))
    return " ".join("".join(ALPHABET[label - 1] for label in labels if label).split())


class InputNorm(torch.nn.Module):
    """Standardizes each channel with fixed statistics, then applies layer normalization."""

    mean: torch.Tensor
    spread: torch.Tensor  # the standard deviation; the name is a key in decoder.safetensors

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit_statistics(self, frames: torch.Tensor) -> None:
        """Estimate each channel's mean and standard deviation from `frames`.

        The standard deviation is clamped to the median over channels, because training may shift
        a nearly constant channel.
        """
        std = frames.std(0)
        self.mean.copy_(frames.mean(0))
        self.spread.copy_(std.clamp(min=max(float(std.median()), 1e-6)))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.layer_norm((frames - self.mean) / self.spread, self.mean.shape)


class Decoder(torch.nn.Module):
    """A three-layer MLP from each frame of the last state to class log-probabilities."""

    def __init__(self, width: int, hidden_width: int) -> None:
        super().__init__()
        self.norm = InputNorm(width)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(width, hidden_width), torch.nn.LeakyReLU(),
            torch.nn.Linear(hidden_width, hidden_width), torch.nn.LeakyReLU(),
            torch.nn.Linear(hidden_width, len(ALPHABET) + 1), torch.nn.LogSoftmax(-1),
        )  # fmt: skip

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.layers(self.norm(frames))


def load_decoder(checkpoint: Checkpoint, device: str) -> Callable[[torch.Tensor], str] | None:
    """Return a function from the last state (frames × width) to text, if there is a decoder."""
    if DECODER_FILE_NAME not in checkpoint.files:
        return None
    with wrap_checkpoint_errors(checkpoint, KeyError):
        tensors = load_file(checkpoint.fetch_file(DECODER_FILE_NAME))
        hidden_width, width = tensors["layers.0.weight"].shape
        decoder = Decoder(width, hidden_width).to(device)
        decoder.load_state_dict(tensors)

    def transcribe_state(state: torch.Tensor) -> str:
        with torch.inference_mode():
            return decode_greedy(decoder(state))

    return transcribe_state
