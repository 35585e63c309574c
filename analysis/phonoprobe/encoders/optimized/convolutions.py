"""Inference-only equivalents of `torch.nn.Conv1d` that need less arithmetic or copying."""

import torch
from torch.nn import functional

from phonoprobe.encoders.batching import CURRENT_PADDING
from phonoprobe.encoders.optimized.onednn import PackedLinear


class PointwiseConvolution(PackedLinear):
    """A convolution with kernel size 1 that keeps a channels-last memory layout."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.mT).mT


class DepthwiseConvolution(torch.nn.Module):
    """A depthwise convolution that zeroes padding and keeps a channels-last memory layout."""

    def __init__(self, conv: torch.nn.Conv1d) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv = self.conv
        if (counts := CURRENT_PADDING.get().frame_counts) is not None:
            x = x.masked_fill((torch.arange(x.shape[2], device=x.device) >= counts)[:, None], 0)
        image = x.mT.contiguous()[:, None].permute(0, 3, 1, 2)
        weights, padding = conv.weight[:, :, None], (0, int(conv.padding[0]))
        return functional.conv2d(image, weights, conv.bias, 1, padding, 1, conv.groups)[:, :, 0]


class FftConvolution(torch.nn.Module):
    """A grouped convolution with a long kernel, computed by overlap-save FFT."""

    spectrum: torch.Tensor  # frequencies × groups × input channels × output channels

    def __init__(self, conv: torch.nn.Conv1d) -> None:
        super().__init__()
        self.size, self.padding, self.bias = conv.kernel_size[0], int(conv.padding[0]), conv.bias
        kernels = conv.weight.detach().unflatten(0, (conv.groups, -1))
        spectrum = torch.fft.rfft(kernels, 2 * self.size).conj().resolve_conj()
        self.register_buffer("spectrum", spectrum.permute(3, 0, 2, 1).contiguous())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        size, group_count = self.size, self.spectrum.shape[1]
        length = x.shape[-1] + 2 * self.padding - size + 1
        padded = functional.pad(x.float(), (self.padding, self.padding + 1 + -length % size))
        blocks = torch.fft.rfft(padded.unfold(2, 2 * size, size)).unflatten(1, (group_count, -1))
        product = blocks.permute(4, 1, 0, 3, 2).flatten(2, 3).contiguous() @ self.spectrum
        y = torch.fft.irfft(product.unflatten(2, (len(x), -1)).permute(2, 1, 4, 3, 0))
        y = y[..., :size].flatten(3).flatten(1, 2)[..., :length]
        return y if self.bias is None else y + self.bias[:, None]


def pack_layers(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Replace linear, pointwise and depthwise layers. No other module may read their weights."""
    for name in [name for name, _ in model.named_modules()]:
        layer = model.get_submodule(name)  # keep no reference, so each replaced layer is freed
        if isinstance(layer, torch.nn.Linear):
            model.set_submodule(name, PackedLinear(layer.weight, layer.bias, dtype))
        elif isinstance(layer, torch.nn.Conv1d) and layer.stride == layer.dilation == (1,):
            if layer.kernel_size == (1,) and layer.groups == 1:
                weights = layer.weight[..., 0]
                model.set_submodule(name, PointwiseConvolution(weights, layer.bias, dtype))
            elif layer.groups == layer.in_channels:
                model.set_submodule(name, DepthwiseConvolution(layer))
