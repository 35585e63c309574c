"""Smoothed curves per architecture (Roll et al., Figure 3) and t-SNE projections (Figure 1)."""

import numpy as np
import pandas as pd
import scipy
from threadpoolctl import threadpool_limits

from phonoprobe.studies.fingerprint.layer_curves import Draws, compute_percentile_interval

DEPTH_GRID = np.linspace(0, 1, 41)
MAX_PERPLEXITY = 30
MIN_POINT_COUNT = 8


def compute_trajectory(curves: list[Draws], fraction: float, seed: int) -> pd.DataFrame:
    """Return the LOWESS of the mean of `curves`. The interval resamples encoders and speakers."""
    from statsmodels.nonparametric.smoothers_lowess import lowess  # slow to import

    interpolated = np.stack([_interpolate_to_grid(curve) for curve in curves])
    count, draw_count, _ = interpolated.shape
    weights = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), draw_count)
    weights[0] = 1
    # Without robustness iterations LOWESS is linear, so one matrix smooths every draw.
    basis = np.eye(len(DEPTH_GRID))
    smoother = np.array([lowess(y, DEPTH_GRID, fraction, it=0, return_sorted=False) for y in basis])
    smoothed = np.einsum("de,edg->dg", weights / count, interpolated) @ smoother
    interval = compute_percentile_interval(smoothed)
    return pd.DataFrame({"depth": DEPTH_GRID, "score": smoothed[0], **interval})


def _interpolate_to_grid(curve: Draws) -> Draws:
    depths = np.linspace(0, 1, curve.shape[1])
    return (
        curve @ scipy.interpolate.make_interp_spline(depths, np.eye(len(depths)), k=1)(DEPTH_GRID).T
    )


def compute_tsne_coordinates(points: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Replace the `vector` column of `points` with `x` and `y`, fitting one t-SNE per depth."""
    from sklearn.manifold import TSNE  # slow to import

    tables = []
    for _, rows in points.groupby("depth"):
        vectors = np.stack(rows.vector.tolist())
        if len(rows) < MIN_POINT_COUNT or vectors.shape[1] < 2:
            continue
        perplexity = min(MAX_PERPLEXITY, (len(rows) - 1) / 3)
        with threadpool_limits(1):
            tsne = TSNE(perplexity=perplexity, max_iter=500, random_state=seed)
            x, y = tsne.fit_transform(vectors).T.astype(float).round(2)
        tables.append(rows.drop(columns="vector").assign(x=x, y=y))
    return pd.concat(tables) if tables else pd.DataFrame()
