"""A trainable encoder that returns the hidden states that the heads read."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from phonoprobe.audio import read_audio
from phonoprobe.encoders.adapters.wav2vec2 import zero_key_bias
from phonoprobe.encoders.checkpoint import Checkpoint
from phonoprobe.encoders.registry import detect_family, get_training_objective, load_encoder
from phonoprobe.finetuning.examples import Example
from phonoprobe.finetuning.trainable_families import get_front_end
from phonoprobe.finetuning.training_settings import TrainingSettings

States = dict[str, torch.Tensor]  # head -> frames × width
INITIALIZER_STD = 0.02  # the value that wav2vec2's pretraining starts from


class Backbone(torch.nn.Module):
    """Encodes one recording per call, as embedding does, without LayerDrop or SpecAugment."""

    def __init__(self, checkpoint: Checkpoint, settings: TrainingSettings, dropout: bool) -> None:
        super().__init__()
        frozen_names = get_front_end(checkpoint)
        self.encoder = load_encoder(checkpoint)
        self.model: Any = self.encoder.model.requires_grad_(True)
        self.dropout = dropout
        self.front_end = [
            self.model.get_submodule(name).requires_grad_(False) for name in frozen_names
        ]
        assert self.encoder.blocks_path is not None  # true of every trainable family
        blocks = list(self.model.get_submodule(self.encoder.blocks_path).children())
        self.head_layers = settings.get_head_layers(len(blocks))
        self._local = threading.local()  # threads may call a frozen backbone concurrently
        blocks[0].register_forward_pre_hook(_cast_input_to_float32)
        for layer in set(self.head_layers.values()):
            blocks[layer - 1].register_forward_hook(partial(self._record_state, layer))
        self.reinitialized_count = 0
        is_wav2vec2 = detect_family(checkpoint) == "wav2vec2"
        if is_wav2vec2 and get_training_objective(checkpoint) == "self-supervised":
            self.reinitialized_count = min(settings.reinitialised_blocks, len(blocks))
        _reinitialize_blocks(blocks[len(blocks) - self.reinitialized_count :], settings.seed)
        _disable_layerdrop_and_masking(self.model)
        if "feature_extractor" in frozen_names:
            _prepare_for_autocast(self.model)

    def train(self, mode: bool = True) -> Self:
        super().train(mode and self.dropout)
        for module in self.front_end:
            module.eval()  # in training mode, transformers makes its input require gradients
        return self

    def forward(self, example: Example) -> States:
        waveform = read_audio(example.audio, example.start, example.end)
        device = next(self.parameters()).device
        with torch.autocast("cpu", enabled=False):  # preprocessing computes spectrograms in torch
            inputs = self.encoder.preprocess(waveform)
        states = self._local.states = {}
        self.model(**{name: value.to(device) for name, value in inputs.items()})
        frame_count = self.encoder.count_frames(len(waveform))
        return {head: states[k][0, :frame_count].float() for head, k in self.head_layers.items()}

    def _record_state(self, layer: int, block: torch.nn.Module, inputs: Any, output: Any) -> None:
        self._local.states[layer] = output[0] if isinstance(output, tuple) else output

    def get_frame_centers(self, frame_count: int) -> NDArray[np.int64]:
        """Return the centers of the first `frame_count` frames, in samples."""
        return self.encoder.first_frame_center + self.encoder.stride * np.arange(frame_count)


def _cast_input_to_float32(block: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Set the residual stream's dtype and memory layout, which later blocks inherit."""
    return (inputs[0].float().contiguous(), *inputs[1:])


def _reinitialize_blocks(blocks: Sequence[torch.nn.Module], seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for module in (module for block in blocks for module in block.modules()):
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=INITIALIZER_STD, generator=generator)
            torch.nn.init.zeros_(module.bias)
        elif isinstance(module, torch.nn.LayerNorm):
            module.reset_parameters()


def _disable_layerdrop_and_masking(model: torch.nn.Module) -> None:
    for module in model.modules():
        for target in (module, getattr(module, "config", None)):
            for attribute, value in (("layerdrop", 0.0), ("apply_spec_augment", False)):
                if hasattr(target, attribute):
                    setattr(target, attribute, value)


def _prepare_for_autocast(model: Any) -> None:
    """Keep the first convolution in float32: half precision would quantize audio to 8 bits."""
    convolution = model.feature_extractor.conv_layers[0].conv
    convolve = convolution.forward

    def convolve_in_float32(waveform: torch.Tensor) -> torch.Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            return convolve(waveform)

    convolution.forward = convolve_in_float32
    zero_key_bias(model)
