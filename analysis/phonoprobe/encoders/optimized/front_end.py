"""wav2vec2's convolutional front end as matrix products, over chunks that fit the cache."""

from typing import Any

import torch

from phonoprobe.encoders.batching import CURRENT_PADDING
from phonoprobe.encoders.optimized.onednn import PackedLinear

CPU_CHUNK_FRAMES, GPU_CHUNK_FRAMES = 48, 4096  # the first layer outputs 130 KB per frame


def compute_receptive_field(kernels: list[int], strides: list[int]) -> tuple[int, int]:
    """Return the receptive field and the total stride of stacked convolutions, in samples."""
    window, stride = 1, 1
    for kernel, step in zip(kernels, strides, strict=True):
        window, stride = window + (kernel - 1) * stride, stride * step
    return window, stride


class ChunkedFrontEnd(torch.nn.Module):
    """A replacement for the `feature_extractor` module of transformers' wav2vec2 models."""

    def __init__(self, layers: Any, config: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.kernels, self.strides = config.conv_kernel, config.conv_stride
        self.has_group_norm = isinstance(layers[0].layer_norm, torch.nn.GroupNorm)
        self.activation, self.first_norm = layers[0].activation, layers[0].layer_norm
        self.linears = torch.nn.ModuleList(
            PackedLinear(layer.conv.weight.mT.flatten(1), layer.conv.bias, dtype)
            for layer in layers[1:]
        )
        self.norms = torch.nn.ModuleList(
            torch.nn.Identity() if self.has_group_norm else layer.layer_norm for layer in layers
        )
        self.filters, self.bias = layers[0].conv.weight, layers[0].conv.bias

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        window, stride = compute_receptive_field(self.kernels, self.strides)
        chunk_frames = CPU_CHUNK_FRAMES if audio.is_cpu else GPU_CHUNK_FRAMES
        step = stride * max(1, chunk_frames // len(audio))
        filters, bias = self.filters[:, 0].T, self.bias
        if self.has_group_norm:
            filters, bias = self._fold_group_norm(audio)
        chunks = [
            self._compute_frames(audio[:, start : start + step + window - stride], filters, bias)
            for start in range(0, audio.shape[1] - window + 1, step)
        ]
        return torch.cat(chunks, dim=1).mT

    def _fold_group_norm(self, audio: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the first layer's filters and bias with its normalization over time folded in.

        The layer is linear, so the moments of its output follow from those of its input.
        """
        patches = audio.unfold(1, self.kernels[0], self.strides[0]).double()
        if (sample_mask := CURRENT_PADDING.get().sample_mask) is None:
            sample_mask = torch.ones_like(audio, dtype=torch.bool)
        patch_mask = sample_mask.unfold(1, self.kernels[0], self.strides[0])[..., -1:]
        count = patch_mask.sum(dim=1, keepdim=True)
        mean = (patches * patch_mask).sum(dim=1, keepdim=True) / count
        centered = (patches - mean) * patch_mask
        filters, norm = self.filters[:, 0].T.double(), self.first_norm
        variance = (centered.mT @ centered / count @ filters * filters).sum(dim=1, keepdim=True)
        filters = filters * norm.weight / (variance + norm.eps).sqrt()
        return filters.float(), (norm.bias - mean @ filters).float()

    def _compute_frames(
        self, audio: torch.Tensor, filters: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        patches = audio.unfold(1, self.kernels[0], self.strides[0])
        with torch.autocast(audio.device.type, enabled=False):  # bfloat16 has 8 significant bits
            x = patches @ filters
        x = self.activation(self.norms[0](x if bias is None else x.add_(bias)))
        layers = zip(self.linears, self.norms[1:], self.kernels[1:], self.strides[1:], strict=True)
        for linear, norm, kernel, stride in layers:
            x = linear(x.to(linear.weights.dtype).unfold(1, kernel, stride).mT.flatten(2))
            x = self.activation(norm(x))
        return x
