"""An approximate inverse Hessian of the penalized cross-entropy, for a batch of probes."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from phonoprobe.encoders.device import copy_to_device
from phonoprobe.probes.design_batch import DesignBatch

SKETCH_RANK = 16
MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS = 96, 512  # per class
REMAINDER_FRACTION = 0.4  # the curvature outside the sketch, relative to the lowest one within it
MAX_CONDITION_NUMBER = 1e5  # above this, float32 rounding error dominates the inverse


class HessianPreconditioner:
    """Approximates each class's block of the Hessian by a scaled identity plus a low-rank matrix.

    A block is the sum of p × (1 - p) × z zᵀ over the rows z, which the few rows near that class's
    boundary dominate. Its leading `SKETCH_RANK` directions are estimated from a weighted sample.
    """

    def __init__(self, design: DesignBatch) -> None:
        self._z, device = design.z, design.z.device
        _, class_count, row_count = design.one_hot.shape
        sample_size = np.clip(row_count // class_count, MIN_SAMPLED_ROWS, MAX_SAMPLED_ROWS)
        self._sample_size = int(sample_size) // 16 * 16
        self._quantiles = (torch.arange(self._sample_size, device=device) + 0.5) / self._sample_size
        self._axes: Tensor | None = None
        mixing = np.random.default_rng(0).standard_normal(
            (SKETCH_RANK, self._sample_size), np.float32
        )
        self._mixing = copy_to_device(mixing, device)

    def build_inverse(self, residuals: Tensor, l2_penalty: float) -> Callable[[Tensor], Tensor]:
        """Return the map from gradients to steps: problems × classes × vectors × channels.

        `residuals` is the probabilities minus the one-hot labels: problems × classes × rows.
        """
        rows, row_weights = self._sample_rows(residuals.abs() - residuals.square())

        def multiply(left: Tensor, right: Tensor) -> Tensor:
            return torch.bmm(left.to(right.dtype), right).float()

        # One step of subspace iteration, from the previous estimate or from random directions.
        if self._axes is None:
            self._axes = multiply(self._mixing.expand(len(rows), -1, -1), rows)
        basis = multiply(self._axes, rows.mT)
        gram, trace = _compute_gram(basis.double())
        sketch = multiply(_whiten(basis, gram, 1e-12 * trace + 1e-30) * row_weights.sqrt(), rows)
        gram, trace = _compute_gram(sketch)
        remainder = REMAINDER_FRACTION * gram.diagonal(dim1=1, dim2=2).amin(dim=1)[:, None, None]
        diagonal = (remainder + l2_penalty).maximum(trace / MAX_CONDITION_NUMBER)
        # By the Woodbury identity, the inverse is (identity - axesᵀ axes) / diagonal.
        axes, inverse_diagonal = _whiten(sketch, gram, diagonal), 1 / diagonal.float()
        self._axes = axes

        def apply_inverse(gradients: Tensor) -> Tensor:
            vectors = gradients.flatten(0, 1)
            steps = vectors.baddbmm(torch.bmm(vectors, axes.mT), axes, alpha=-1)
            steps = steps.mul_(inverse_diagonal).view(gradients.shape)
            # Softmax is invariant to a shift common to all classes, so project that shift out.
            return steps.sub_(steps.sum(dim=1, keepdim=True), alpha=1 / steps.shape[1])

        return apply_inverse

    def _sample_rows(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Draw each problem's and class's rows in proportion to `weights`, by systematic sampling.

        Return the rows, and the weight that each of them represents.
        """
        sums = weights.cumsum(dim=2)
        totals = sums[:, :, -1:]
        indices = torch.searchsorted(sums, totals * self._quantiles).clamp_(max=sums.shape[2] - 1)
        problem_count, row_count, width = self._z.shape
        indices += row_count * torch.arange(problem_count, device=indices.device)[:, None, None]
        rows = self._z.flatten(0, 1).index_select(0, indices.flatten())
        return rows.view(-1, self._sample_size, width), totals.reshape(-1, 1, 1) / self._sample_size


def _compute_gram(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the float64 Gram matrices of a batch of row vectors, and their traces."""
    gram = torch.bmm(vectors, vectors.mT).double()
    return gram, gram.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None]


def _whiten(vectors: Tensor, gram: Tensor, shift: Tensor) -> Tensor:
    """Return L⁻¹ `vectors`, where L Lᵀ is `gram` plus `shift` times the identity.

    Unlike a QR decomposition, these operations are batched on a GPU and do not wait for it.
    """
    identity = torch.eye(SKETCH_RANK, dtype=gram.dtype, device=gram.device)
    factor, _ = torch.linalg.cholesky_ex(gram + shift * identity)
    inverse_factor = torch.linalg.solve_triangular(factor, identity, upper=False)
    return torch.bmm(inverse_factor.float(), vectors)
