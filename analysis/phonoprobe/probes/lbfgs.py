"""Preconditioned L-BFGS for L2-penalized cross-entropy, with two matrix products per step."""

from collections import deque
from copy import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from phonoprobe.encoders.device import copy_to_device
from phonoprobe.probes.design_batch import DesignBatch
from phonoprobe.probes.linear import LinearProbe
from phonoprobe.probes.preconditioner import HessianPreconditioner

MAX_STEPS = 500
MAX_LINE_SEARCH_TRIALS = 20
HISTORY_SIZE = 4
PRECONDITIONER_UPDATE_STEPS = (3, 32, 64, 128, 256)
WOLFE_CURVATURE = 0.4  # a line search ends when the slope falls to this fraction of its start value

Scalars = NDArray[np.float64]  # one value per problem, on the host


class LbfgsSolver:
    """A resumable solver for the coefficients of a batch: problems × classes × channels.

    The problems advance in lockstep, each with its own step sizes, history and stopping test. The
    host waits for the device once per step and once per line search trial.
    """

    @torch.inference_mode()
    def __init__(self, design: DesignBatch, l2_penalty: float) -> None:
        self._design, self._preconditioner = design, HessianPreconditioner(design)
        self._logits, self._step_count = design.initial_logits, 0
        self._theta = design.initial_coefficients
        self._residuals, cross_entropy = self._compute_cross_entropy(self._logits)
        self._loss, self._gradient = cross_entropy.cpu().numpy(), design.sum_rows(self._residuals)
        self._penalties = self._theta.new_zeros(design.z.shape[2])
        self._set_penalty(l2_penalty)

    @torch.inference_mode()
    def warm_start(self, l2_penalty: float) -> "LbfgsSolver":
        """Return a solver for `l2_penalty` at the current coefficients, with an empty history."""
        solver = copy(self)
        solver._set_penalty(l2_penalty)
        return solver

    @torch.inference_mode()
    def solve(self, tolerance: float, is_selected: NDArray | None = None) -> list[LinearProbe]:
        """Return the probes once each estimated suboptimality is below `tolerance` × its loss.

        The problems outside the mask `is_selected` are not advanced.
        """
        is_stalled = np.zeros(len(self._loss), bool)  # rounding error hides a further decrease
        is_active = ~is_stalled if is_selected is None else is_selected.copy()
        for _ in range(MAX_STEPS):
            slopes = _dot(self._gradient, self._direction).flatten().cpu().numpy()
            is_active &= -slopes > (tolerance if self._history else tolerance**2) * self._loss
            if not is_active.any():
                break
            is_stalled |= self._run_line_search(slopes, is_active)
            is_active &= ~is_stalled
        step_sizes = self._copy_scalars(~(is_active | is_stalled))
        return self._design.build_probes(self._theta.addcmul(step_sizes, self._direction))

    def _set_penalty(self, l2_penalty: float) -> None:
        penalties = torch.full_like(self._penalties, l2_penalty)
        penalties[self._design.width] = 0
        change = (penalties - self._penalties) * self._theta
        self.l2_penalty, self._penalties = l2_penalty, penalties
        self._loss = self._loss + _dot(change, self._theta).flatten().cpu().numpy() / 2
        self._gradient = self._gradient + change
        self._history: deque[tuple[Tensor, Tensor]] = deque(maxlen=HISTORY_SIZE)
        self._precondition = self._preconditioner.build_inverse(self._residuals, l2_penalty)
        self._direction = -self._precondition(self._gradient[:, :, None])[:, :, 0]

    def _copy_scalars(self, values: NDArray) -> Tensor:
        return copy_to_device(values.astype(np.float32)[:, None, None], self._theta.device)

    def _compute_cross_entropy(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the derivative with respect to each logit, and each problem's cross-entropy."""
        probabilities = logits.softmax(dim=1)
        log_likelihoods = probabilities.gather(1, self._design.labels).clamp_(min=1e-37).log_()
        cross_entropy = -log_likelihoods.sum(dim=(1, 2), dtype=torch.float64)
        return probabilities.sub_(self._design.one_hot), cross_entropy

    def _run_line_search(self, initial_slopes: Scalars, is_active: NDArray) -> NDArray:
        """Step the active problems along their directions, and return which of them failed to.

        The logits are linear in the step size, so a trial needs no matrix product.
        """
        # Rounded as in the product, so that the coefficients keep matching the logits.
        rounded_direction = self._direction.to(self._design.z.dtype)
        direction = rounded_direction.float()
        logit_change = self._design.compute_logits(rounded_direction)
        searches = {
            i: _LineSearch(self._loss[i], initial_slopes[i]) for i in is_active.nonzero()[0]
        }
        step_sizes = is_active.astype(np.float64)
        is_failed = np.zeros_like(is_active)
        while True:
            sizes = self._copy_scalars(step_sizes)
            theta = self._theta.addcmul(sizes, direction)
            logits = self._logits.addcmul(sizes, logit_change)
            residuals, cross_entropy = self._compute_cross_entropy(logits)
            penalty_gradient = self._penalties * theta
            slope = _dot(penalty_gradient, direction).add_(_dot(residuals, logit_change))
            loss = cross_entropy.add_(_dot(penalty_gradient, theta).flatten(), alpha=0.5)
            losses, slopes = torch.stack([loss, slope.flatten()]).cpu().numpy()
            searches = {
                i: s for i, s in searches.items() if not s.accept_trial(losses[i], slopes[i])
            }
            if not searches:
                break
            for index, search in searches.items():
                step_sizes[index], is_failed[index] = search.step_size, not search.step_size
        self._theta, self._logits, self._loss, self._residuals = theta, logits, losses, residuals
        gradient = self._design.sum_rows(residuals).add_(penalty_gradient)
        next_direction = self._update_history(sizes * direction, gradient)
        if not is_active.all():  # a converged problem keeps its final step
            next_direction = next_direction.where(sizes > 0, self._direction)
        self._gradient, self._direction = gradient, next_direction
        return is_failed

    def _update_history(self, step: Tensor, gradient: Tensor) -> Tensor:
        """Record the curvature pair of `step`, and return the two-loop recursion's direction."""
        self._step_count += 1
        if self._step_count in PRECONDITIONER_UPDATE_STEPS:
            self._precondition = self._preconditioner.build_inverse(
                self._residuals, self.l2_penalty
            )
        change = gradient - self._gradient
        # A curvature is not positive only for a zero step or through rounding. Its pair is zeroed.
        factor = _dot(step, change).rsqrt_().nan_to_num_(0, 0)
        step, change = step.mul_(factor), change.mul_(factor)
        self._history.append((step, change))
        direction, alphas = -gradient, []
        for past_step, past_change in reversed(self._history):
            alphas.append(_dot(past_step, direction))
            direction.addcmul_(alphas[-1], past_change, value=-1)
        vectors = self._precondition(torch.stack([direction, change], dim=2))
        norm = _dot(change, vectors[:, :, 1])
        direction = vectors[:, :, 0] / norm.masked_fill_(norm <= 0, 1)
        for (past_step, past_change), alpha in zip(self._history, reversed(alphas), strict=True):
            direction.addcmul_(alpha.sub_(_dot(past_change, direction)), past_step)
        return direction


class _LineSearch:
    """One problem's search for a step size that satisfies the strong Wolfe curvature condition.

    `_lower` and `_upper` bracket the minimum, each as (step size, slope). After
    `MAX_LINE_SEARCH_TRIALS` rejections, `step_size` is 0.
    """

    def __init__(self, loss: float, slope: float) -> None:
        self.step_size, self._loss, self._slope, self._trial_count = 1.0, loss, slope, 0
        self._lower = 0.0, slope
        self._upper: tuple[float, float] | None = None

    def accept_trial(self, loss: float, slope: float) -> bool:
        """Return whether `step_size`, with this `loss` and `slope`, is final, or else update it."""
        is_lower = loss <= self._loss
        if not self.step_size or (is_lower and abs(slope) <= -WOLFE_CURVATURE * self._slope):
            return True
        if is_lower and slope < 0:
            self._lower = self.step_size, slope
        else:
            self._upper = self.step_size, max(slope, 0)
        self._trial_count += 1
        if self._trial_count == MAX_LINE_SEARCH_TRIALS:
            self.step_size = 0
        elif self._upper is None:
            self.step_size *= self._slope / min(self._slope - slope, self._slope / 4)
        else:
            fraction = min(max(self._lower[1] / (self._lower[1] - self._upper[1]), 0.1), 0.7)
            self.step_size = self._lower[0] + fraction * (self._upper[0] - self._lower[0])
        return False


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """Return each problem's inner product: problems × 1 × 1."""
    return (first * second).sum(dim=(1, 2), keepdim=True)
