"""Simulated two-dimensional examples of bias and variance (Herron et al., Figure 1)."""

import numpy as np
import pandas as pd

from phonoprobe.io.tables import Tables

POINT_COUNT = 60
PHONEME_MEANS = np.array([[-1.0, 0.0], [1.0, 0.0]])
BASE_STD = 0.35
# For group B: the shift of its first phoneme's mean, and its standard deviation.
SCENARIOS = {
    "Neither": ((0, 0), BASE_STD),
    "Variance": ((0, 0), 2.5 * BASE_STD),
    "Bias": ((1.3, 1.6), BASE_STD),
    "Both": ((1.3, 1.6), 2.5 * BASE_STD),
}
BOUNDARY_COLUMNS = ["world", "trained_on", "x", "y", "normal_x", "normal_y"]


def simulate_examples() -> Tables:
    """Return each scenario's points of two phonemes and groups, and its decision boundaries."""
    # Not the probes' solver, for which a table stage would import torch.
    from sklearn.linear_model import LogisticRegression

    rng, y = np.random.default_rng(0), np.repeat([0, 1], POINT_COUNT)
    points, boundaries = [], []
    for name, (shift, std) in SCENARIOS.items():
        samples = {
            "A": rng.normal(PHONEME_MEANS[y], BASE_STD),
            "B": rng.normal((PHONEME_MEANS + np.array([shift, (0, 0)]))[y], std),
        }
        for group, x in samples.items():
            points += [(name, group, label + 1, *point) for label, point in zip(y, x, strict=True)]
        for trained_on, x in {**samples, "A and B": np.vstack(list(samples.values()))}.items():
            mean, scale = x.mean(axis=0), 1 / x.std(axis=0)
            model = LogisticRegression(tol=1e-8).fit((x - mean) * scale, np.resize(y, len(x)))
            normal = model.coef_[0] * scale
            offset = model.intercept_[0] - normal @ mean
            boundaries.append((name, trained_on, *(-offset * normal / (normal @ normal)), *normal))
    return {
        "toy_points": pd.DataFrame(points, columns=["world", "group", "phoneme", "x", "y"]),
        "toy_lines": pd.DataFrame(boundaries, columns=BOUNDARY_COLUMNS),
    }
