"""The F1 gap under one probe, its bias part and the variance components, as pseudovalues.

A speaker's pseudovalue of a statistic is the statistic plus that speaker's first-order influence on
it. The mean over speakers is the statistic, and their variance gives its standard error. All
computations are on the probe's logits: the probe is affine, so a shift of the vectors is a shift of
the logits.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from phonoprobe.probes.linear import Labels, Matrix

# The gradient of F1 is that of a softmax at this temperature, in residual standard deviations.
RELATIVE_TEMPERATURE = 0.25

Array = NDArray[np.floating]


@dataclass(frozen=True)
class ScoredTokens:
    """One group's matched tokens under a probe that was trained on none of its `speaker_count`."""

    logits: Matrix
    y: Labels
    speaker_indices: Labels
    contexts: Labels
    weights: Array
    speaker_count: int

    @property
    def phoneme_count(self) -> int:
        """The number of classes of the probe."""
        return self.logits.shape[1]

    @cached_property
    def cell_weights(self) -> Array:
        """The total weight by speaker and phoneme."""
        return self.sum_cells(np.ones(len(self.y)))

    @cached_property
    def cell_logits(self) -> Array:
        """The weighted sum of the logits, with the shape speakers × phonemes × logits."""
        return self.sum_cells(self.logits)

    @cached_property
    def _cell_matrix(self) -> sparse.csc_array:
        cells = self.speaker_indices * self.phoneme_count + self.y
        return _build_sum_matrix(cells, self.weights, self.speaker_count * self.phoneme_count)

    def sum_cells(self, values: NDArray) -> Array:
        """Return the weighted sum of the rows of `values`, by speaker and phoneme."""
        sums = (self._cell_matrix @ values.astype(np.float32, copy=False)).astype(float)
        return sums.reshape(self.speaker_count, self.phoneme_count, *values.shape[1:])


@dataclass(frozen=True)
class Pseudovalues:
    """One group's pseudovalues. A statistic is the group's mean minus the reference group's.

    Attributes:
        f1: Speakers × phonemes. NaN for a phoneme that either group lacks.
        bias: The same for the part of F1 that is due to the phoneme means.
        components: Speakers × 2: the between-speaker and the within-speaker variance.
    """

    f1: Array
    bias: Array
    components: Array


def compute_pseudovalues(group: ScoredTokens, reference: ScoredTokens) -> list[Pseudovalues]:
    """Return the pseudovalues of `group` and of `reference`. Each needs at least two speakers.

    Each group's tokens are moved to the other group's phoneme means, and the bias part is the mean
    of the two changes in F1. The means come from equally many speakers of both groups, the first in
    index order, and omit the speaker whose tokens are moved. Their sampling error lowers F1 in both
    directions, so it cancels.
    """
    sides, mean_count = (group, reference), min(group.speaker_count, reference.speaker_count)
    is_shared = np.all([side.cell_weights.sum(axis=0) > 0 for side in sides], axis=0)
    means, mean_influences = zip(*(_compute_means(side, mean_count) for side in sides), strict=True)
    shifts = np.nan_to_num(means[1] - means[0]).astype(np.float32)
    moved_logits = [
        side.logits + sign * shifts[np.minimum(side.speaker_indices, mean_count - 1), side.y]
        for side, sign in zip(sides, (1, -1), strict=True)
    ]
    f1, moved_f1, gradients = [], [], []
    for side, logits in zip(sides, moved_logits, strict=True):
        f1.append(_compute_f1(side, side.logits)[0])
        values, totals = _compute_f1(side, logits)
        moved_f1.append(values)
        gradients.append(_compute_f1_gradient(side, logits, values.mean(axis=0), totals))
    results = []
    for index, side in enumerate(sides):
        bias = (f1[index] - moved_f1[index]) / 2
        # A speaker also influences every other speaker's moved F1, through the means.
        influence = np.tensordot(mean_influences[index], sum(gradients) / 2, ((1, 2), (1, 2)))
        bias[:mean_count] += side.speaker_count * influence
        side_f1, bias = np.where(is_shared, [f1[index], bias], np.nan)
        results.append(Pseudovalues(side_f1, bias, _compute_variance_components(side)))
    return results


def _build_sum_matrix(codes: Labels, weights: NDArray, code_count: int) -> sparse.csc_array:
    """Return the matrix whose product with a table sums its weighted rows by `codes`."""
    entries = weights.astype(np.float32), codes, np.arange(len(codes) + 1)
    return sparse.csc_array(entries, shape=(code_count, len(codes)))


def _divide(numerator: NDArray, denominator: NDArray, default: float = 0) -> Array:
    result = np.full(
        np.broadcast_shapes(np.shape(numerator), np.shape(denominator)), default, float
    )
    return np.divide(numerator, denominator, out=result, where=denominator > 0)


def _compute_means(tokens: ScoredTokens, speaker_count: int) -> tuple[Array, Array]:
    """Return the phoneme means without each of the first speakers, and each speaker's influence."""
    sums, weights = tokens.cell_logits[:speaker_count], tokens.cell_weights[:speaker_count, :, None]
    total_sums, total_weights = sums.sum(axis=0), weights.sum(axis=0)
    influences = _divide(sums - weights * _divide(total_sums, total_weights), total_weights)
    return _divide(total_sums - sums, total_weights - weights, np.nan), influences


def _compute_f1(tokens: ScoredTokens, logits: Matrix) -> tuple[Array, Array]:
    """Return the pseudovalues of each phoneme's F1 over the pooled speakers, and its denominator.

    Unlike the mean of the speakers' own F1, pooled F1 does not depend on their token counts.
    """
    predictions, shape = logits.argmax(axis=1), tokens.cell_weights.shape
    predicted_cells = tokens.speaker_indices * tokens.phoneme_count + predictions
    predicted = np.bincount(predicted_cells, tokens.weights, np.prod(shape)).reshape(shape)
    numerators = 2 * tokens.sum_cells(predictions == tokens.y)
    denominators = tokens.cell_weights + predicted
    return _linearize_ratio(numerators, denominators), denominators.sum(axis=0)


def _linearize_ratio(numerators: Array, denominators: Array, default: float = 0) -> Array:
    """Return the pseudovalues of the ratio of the sums over speakers, the first axis."""
    ratio = _divide(numerators.sum(axis=0), denominators.sum(axis=0), default)
    return ratio + _divide(numerators - ratio * denominators, denominators.mean(axis=0))


def _compute_f1_gradient(tokens: ScoredTokens, logits: Matrix, f1: Array, totals: Array) -> Array:
    """Return the derivative of phoneme p's F1 by logit q of phoneme y's tokens, as p × y × q."""
    count, order = tokens.phoneme_count, tokens.y.astype(np.int16).argsort(kind="stable")
    token_counts = np.bincount(tokens.y, minlength=count)
    sums = _build_sum_matrix(tokens.y, np.ones(len(logits)), count) @ logits
    residuals = logits - _divide(sums, token_counts[:, None]).astype(np.float32)[tokens.y]
    variance = np.vecdot(residuals, residuals).sum(dtype=float) / max(logits.size, 1)
    temperature = RELATIVE_TEMPERATURE * np.sqrt(variance) or 1
    # With tokens on the last axis, the reductions over the classes are vectorized.
    scaled = np.ascontiguousarray(logits[order].T)
    scaled -= scaled.max(axis=0)
    scaled /= np.float32(temperature)
    # The floor avoids subnormal probabilities, whose arithmetic is slow.
    probabilities = np.exp(np.maximum(scaled, -20, out=scaled), out=scaled)
    probabilities /= probabilities.sum(axis=0)
    weighted = probabilities * tokens.weights[order].astype(np.float32)
    blocks = [slice(*bounds) for bounds in pairwise([0, *token_counts.cumsum()])]
    products = np.stack([weighted[:, block] @ probabilities[:, block].T for block in blocks], 1)
    jacobians = -products
    jacobians[np.arange(count), :, np.arange(count)] += products.sum(axis=2)
    factors = _divide(2 * np.eye(count) - f1[:, None], totals[:, None])
    return factors[:, :, None] * jacobians / temperature


def _compute_variance_components(tokens: ScoredTokens) -> Array:
    """Estimate the between- and within-speaker variance of the logits by the method of moments.

    The group's mean for each context is removed first. The components are NaN if no speaker has
    two tokens of a phoneme.
    """
    _, contexts, counts = np.unique(tokens.contexts, return_inverse=True, return_counts=True)
    means = _build_sum_matrix(contexts, 1 / counts[contexts], len(counts)) @ tokens.logits
    scales = np.sqrt(_divide(counts, counts - 1)).astype(np.float32)  # Bessel's correction
    residuals = (tokens.logits - means[contexts]) * scales[contexts, None]
    is_usable = counts[contexts] > 1
    weights = tokens.sum_cells(is_usable)
    degrees = weights - _divide(tokens.sum_cells(is_usable * tokens.weights), weights)
    degrees[degrees < 1e-4 * weights] = 0  # rounding error in a cell of one token
    squares = tokens.sum_cells(np.einsum("nq,nq->n", residuals, residuals))
    within = (degrees > 0) * (squares - _divide((tokens.sum_cells(residuals) ** 2).sum(2), weights))
    between = degrees * _divide(squares, weights) - within
    sums = np.c_[between.sum(axis=1), within.sum(axis=1)]
    return _linearize_ratio(sums, degrees.sum(axis=1, keepdims=True), np.nan)
