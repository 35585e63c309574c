"""Feature standardization, PCA projection and the fitted linear probe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Labels = NDArray[np.integer]

# A channel whose standard deviation is below this fraction of its mean holds only rounding error.
MIN_RELATIVE_STD = 1e-6
PCA_OVERSAMPLE_COUNT = 10
PCA_ITERATION_COUNT = 4


class TrainingSet(NamedTuple):
    """The rows of `blocks` in order, and their labels `y`.

    Sets may share a block, such as one speaker's rows. The solver starts at the mean of
    `similar_probes`, which changes its result only within its tolerance.
    """

    blocks: Sequence[Matrix]
    y: Labels
    similar_probes: Sequence["LinearProbe"] = ()


def compute_scale(mean: Any, std: Any) -> Any:
    """Return 1 / `std`, or 0 for a constant channel. The arguments are arrays or tensors."""
    is_variable = std > MIN_RELATIVE_STD * abs(mean)
    return is_variable / (std + ~is_variable)


@dataclass(frozen=True)
class Scaler:
    """Standardizes each channel to zero mean and unit variance. A constant channel becomes 0."""

    mean: Matrix
    scale: Matrix

    @classmethod
    def fit_transform(cls, x: Matrix) -> tuple["Scaler", Matrix]:
        """Return the scaler fitted on `x`, and the standardized `x`."""
        mean = x.mean(axis=0, dtype=np.float64).astype(x.dtype)
        z = x - mean
        scale = compute_scale(mean, np.sqrt(np.einsum("nd,nd->d", z, z) / len(z)))
        z *= scale
        return cls(mean, scale), z


@dataclass(frozen=True)
class LinearProbe:
    """An affine map of standardized inputs. `weights` has the shape outputs × channels."""

    scaler: Scaler
    weights: Matrix
    bias: Matrix

    @cached_property
    def affine_map(self) -> tuple[Matrix, Matrix]:
        """The equivalent weights and bias for inputs that are not standardized."""
        weights = self.weights * self.scaler.scale
        return weights, self.bias - weights @ self.scaler.mean

    def compute_outputs(self, x: Matrix) -> Matrix:
        """Return the logits or predicted values of `x`, with the shape rows × outputs."""
        weights, bias = self.affine_map
        return (weights @ x.T).T + bias  # with few outputs, BLAS is faster in this operand order

    def predict_classes(self, x: Matrix) -> Labels:
        """Return the class with the highest logit for each row of `x`."""
        return self.compute_outputs(x).argmax(axis=1)


def stack_classifiers(probes: Sequence[LinearProbe]) -> Callable[[Matrix], NDArray]:
    """Return `predict_classes` of all `probes` as one product, with the shape rows × probes."""
    weights, bias = map(np.concatenate, zip(*(probe.affine_map for probe in probes), strict=True))
    shape = len(probes), len(probes[0].bias)
    return lambda x: ((weights @ x.T).T + bias).reshape(len(x), *shape).argmax(axis=2)


def fit_pca_projection(x: Matrix, component_count: int) -> Callable[[Matrix], Matrix]:
    """Return the projection onto up to `component_count` components of the standardized `x`.

    Uses randomized subspace iteration with a fixed seed.
    """
    scaler, z = Scaler.fit_transform(x)
    basis_shape = z.shape[1], component_count + PCA_OVERSAMPLE_COUNT
    basis = np.random.default_rng(0).standard_normal(basis_shape, np.float32)
    for _ in range(PCA_ITERATION_COUNT):
        basis = np.linalg.qr(z.T @ (z @ basis))[0]
    projected = z @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(projected.T @ projected)
    # A probe standardizes its input, which would amplify the rounding error of null components.
    is_nonzero = eigenvalues > 1e-6 * eigenvalues.max()
    is_nonzero[-1] = True
    basis = basis @ eigenvectors[:, is_nonzero][:, ::-1][:, :component_count]
    basis *= scaler.scale[:, None]
    return lambda rows: (rows - scaler.mean) @ basis
