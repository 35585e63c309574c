"""The standardized training matrices of a batch of probes on one device, and their products."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from phonoprobe.encoders.device import copy_to_device, has_bfloat16
from phonoprobe.encoders.optimized.onednn import apply_linear, configure_memory, pack_weights
from phonoprobe.probes.linear import LinearProbe, Scaler, TrainingSet, compute_scale

ABSENT_CLASS_LOGIT = -1e9  # for a class with no training rows
INTERCEPT_SCALE = 32  # the intercept is the unpenalized coefficient of a channel with this value
MIN_BFLOAT16_WIDTH = 256  # narrower products are too small a share of the time to gain
MIN_PACKED_VALUES = 2**17  # for a smaller matrix, creating a kernel takes longer than it saves
ROW_MULTIPLE, CHANNEL_MULTIPLE = 64, 16  # few distinct shapes, so that kernels are reused


class DesignBatch:
    """Training sets, padded with zero rows and channels to one shape.

    Attributes:
        z: Problems × rows × channels. Channel `width` is the intercept's. It is bfloat16 on a
            device with native support, which perturbs each value by at most 0.4%.
        labels: Problems × 1 × rows. A padding row has the label 0.
        one_hot: Problems × classes × rows. A padding row is zero.
        initial_coefficients: Problems × classes × channels.
        initial_logits: Problems × classes × rows. They include the log class counts as offsets. A
            padding row is certain of its label, so it adds nothing to the loss.
        compute_logits: Maps coefficients to `coefficients @ z.T`.
        sum_rows: Maps row weights to `weights @ z`.
    """

    def __init__(self, sets: Sequence[TrainingSet], class_count: int, device: str) -> None:
        configure_memory()
        if torch.get_num_threads() > 1:  # setting it clears oneDNN's kernel cache
            torch.set_num_threads(1)  # parallelism is across jobs
        torch.backends.cuda.matmul.allow_tf32 = False  # too coarse for the preconditioner
        self.width = sets[0].blocks[0].shape[1]
        row_count = _round_up(max(len(s.y) for s in sets), ROW_MULTIPLE)
        is_bfloat16 = self.width >= MIN_BFLOAT16_WIDTH and has_bfloat16(device)
        self.z = torch.zeros(
            (len(sets), row_count, _round_up(self.width + 1, CHANNEL_MULTIPLE)),
            dtype=torch.bfloat16 if is_bfloat16 else torch.float32,
            device=device,
        )
        self._moments = self._write_standardized(sets)

        labels = np.full((len(sets), 1, row_count), -1)
        self._offsets = np.full((len(sets), class_count), ABSENT_CLASS_LOGIT, np.float32)
        coefficients = np.zeros((len(sets), class_count, self.z.shape[2]), np.float32)
        for index, (_, y, similar_probes) in enumerate(sets):
            labels[index, 0, : len(y)] = y
            counts = np.bincount(y, minlength=class_count)
            np.log(counts, out=self._offsets[index], where=counts > 0)
            for probe in similar_probes:
                is_shared = (counts > 0) & (probe.bias > ABSENT_CLASS_LOGIT / 2)
                intercepts = is_shared * (probe.bias - self._offsets[index]) / INTERCEPT_SCALE
                coefficients[index, :, : self.width] += probe.weights / len(similar_probes)
                coefficients[index, :, self.width] += intercepts / len(similar_probes)
        self.initial_coefficients = copy_to_device(coefficients, device).to(self.z.dtype).float()
        padded_labels = copy_to_device(labels, device)
        self.labels = padded_labels.clamp(min=0)
        self.one_hot = torch.zeros((len(sets), class_count, row_count), device=device)
        self.one_hot.scatter_(1, self.labels, (padded_labels >= 0).float())
        offsets = copy_to_device(self._offsets, device)[:, :, None]
        self.initial_logits = offsets.repeat(1, 1, row_count)
        self.initial_logits[:, :1].masked_fill_(padded_labels < 0, -ABSENT_CLASS_LOGIT)
        self.compute_logits, self.sum_rows = _create_matmul(self.z), _create_matmul(self.z.mT)
        if any(training_set.similar_probes for training_set in sets):
            self.initial_logits += self.compute_logits(self.initial_coefficients)

    def build_probes(self, coefficients: Tensor) -> list[LinearProbe]:
        """Return each problem's probe, on the host."""
        values, moments = coefficients.cpu().numpy(), self._moments.cpu().numpy()
        biases = self._offsets + INTERCEPT_SCALE * values[:, :, self.width]
        return [
            LinearProbe(Scaler(*mean_and_scale), weights[:, : self.width], bias)
            for mean_and_scale, weights, bias in zip(moments, values, biases, strict=True)
        ]

    def _write_standardized(self, sets: Sequence[TrainingSet]) -> Tensor:
        """Fill `z`, and return the means and scales: problems × 2 × `width`."""
        blocks = {id(block): block for training_set in sets for block in training_set.blocks}
        tensors = {key: copy_to_device(block, self.z.device) for key, block in blocks.items()}
        moments = []
        for z, training_set in zip(self.z, sets, strict=True):
            x = torch.cat([tensors[id(block)] for block in training_set.blocks]).float()
            mean = x.mean(dim=0)
            # On a CPU, torch.var over rows takes 40 times as long.
            _, variance = torch.batch_norm_update_stats(x.sub_(mean), None, None, 0.0)
            scale = compute_scale(mean, variance.sqrt())
            z[: len(x), : self.width] = x.mul_(scale)
            z[: len(x), self.width] = INTERCEPT_SCALE
            moments.append(torch.stack([mean, scale]))
        return torch.stack(moments)


def _create_matmul(matrices: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that computes `x @ matrices.mT` for a batch, with a float32 result."""
    if matrices.is_cpu and len(matrices) == 1 and matrices.numel() >= MIN_PACKED_VALUES:
        weights = pack_weights(matrices[0])
        return lambda x: apply_linear(x.to(weights.dtype), weights).float()
    return lambda x: torch.bmm(x.to(matrices.dtype), matrices.mT).float()


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
