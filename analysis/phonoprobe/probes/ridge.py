"""Ridge regression for many targets and L2 penalties from one Gram matrix."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from phonoprobe.probes.linear import LinearProbe, Matrix, Scaler


def fit_ridge_path(x: Matrix, targets: Matrix, l2_penalties: Sequence[float]) -> list[LinearProbe]:
    """Fit a probe per penalty: scikit-learn's `Ridge(alpha=l2_penalty)` on standardized inputs."""
    scaler, z = Scaler.fit_transform(x)
    mean = targets.mean(axis=0)
    centered = (targets - mean).astype(np.float32)
    is_dual = len(z) < z.shape[1]  # the Gram matrix of the rows is then the smaller one
    gram = linalg.blas.ssyrk(1, z.T, trans=is_dual, lower=True)  # only the lower triangle
    right_side = centered if is_dual else (centered.T @ z).T
    diagonal, solutions = gram.diagonal().copy(), []
    for l2_penalty in l2_penalties:
        np.fill_diagonal(gram, diagonal + l2_penalty)
        try:
            factor = linalg.cho_factor(gram, lower=True, check_finite=False)
            solution = linalg.cho_solve(factor, right_side, check_finite=False)
        except linalg.LinAlgError:  # float32 rounding can make a weakly penalized matrix indefinite
            solution = linalg.solve(gram.astype(float), right_side, True, assume_a="sym")
            solution = solution.astype(np.float32)
        solutions.append(solution.T)
    weights = np.concatenate(solutions) @ z if is_dual else np.concatenate(solutions)
    return [LinearProbe(scaler, part, mean) for part in np.split(weights, len(solutions))]
