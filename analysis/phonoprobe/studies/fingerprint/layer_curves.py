"""Scores by layer under a speaker bootstrap, and curve measures (Roll et al., appendix C).

In every `Draws` array, row 0 is the point estimate and the other rows are bootstrap resamples.
"""

import zlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr, ndtri

Draws = NDArray[np.float64]

PEAK_WIDTH_THRESHOLD = 0.7  # fraction of the peak score
TIE_TOLERANCE = 1e-9
SUM_COLUMNS = ("error", "balanced_margin", "count", "total", "squares")


@dataclass(frozen=True)
class TargetCurves:
    """Accuracy or R² of each target, as an array of draws × `layers`.

    `balanced_margins` has each categorical target's balanced accuracy minus 1 / class count.
    """

    layers: NDArray[np.int64]
    scores: dict[str, Draws]
    balanced_margins: dict[str, Draws] = field(default_factory=dict)


def draw_speaker_weights(
    speakers: pd.Series, corpus: str, resamples: int, seed: int
) -> pd.DataFrame:
    """Return draws × speakers counts. All encoders share the draws, so contrasts are paired."""
    names = sorted(speakers.unique())
    rng = np.random.default_rng([seed, zlib.crc32(corpus.encode())])
    counts = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)
    return pd.DataFrame(np.vstack([np.ones(len(names)), counts]), columns=names)


def compute_bootstrap_curves(scores: pd.DataFrame, weights: pd.DataFrame) -> TargetCurves:
    """Score one probe's speaker sums under each row of `weights`. An undefined score is NaN."""
    curves, margins, all_weights = {}, {}, weights.to_numpy()
    # Once sorted, a target's rows are a grid of speakers × layers.
    ordered = scores.sort_values(["speaker", "layer"])
    values = ordered.reindex(columns=SUM_COLUMNS).to_numpy(float)
    speakers = weights.columns.get_indexer(ordered.speaker)
    indices_by_target, layers = ordered.groupby("target").indices, np.sort(scores.layer.unique())
    for target in scores.target.unique():
        indices = indices_by_target[target].reshape(-1, len(layers))
        errors, terms, *sums = values[indices].transpose(2, 0, 1)
        speaker_weights = all_weights[:, speakers[indices[:, 0]]]
        count, total, squares = (speaker_weights @ column[:, 0] for column in sums)
        with np.errstate(invalid="ignore", divide="ignore"):
            denominator = count if np.isnan(total).all() else squares - total**2 / count
        denominator = np.where(denominator > TIE_TOLERANCE, denominator, np.nan)
        curves[target] = 1 - speaker_weights @ errors / denominator[:, None]
        if not np.isnan(terms).any():
            # `weights` also covers the speakers who lack this target, so the total weight varies.
            absent_weights = len(terms) - speaker_weights.sum(axis=1)
            margins[target] = speaker_weights @ terms + np.outer(absent_weights, terms.mean(axis=0))
    return TargetCurves(layers, curves, margins)


def measure_curve(
    scores: Draws, chance: Draws, balanced_margins: Draws | None = None
) -> dict[str, Draws]:
    """Return the peak and shape measures of `scores`, given the majority baseline `chance`.

    `position` is the depth of the first best layer and `last` that of the last; they differ on a
    plateau. `informative` tests `balanced_margins` instead of the margin over `chance` if they are
    given: with unequal classes, a probe can be informative yet less accurate than the majority.
    """
    depths = np.linspace(0, 1, scores.shape[1])
    strength = scores.max(axis=1)
    is_best = scores >= strength[:, None] - TIE_TOLERANCE
    is_near_peak = scores >= PEAK_WIDTH_THRESHOLD * strength[:, None]
    clipped = np.maximum(scores, 0)
    offsets = scores - scores.min(axis=1, keepdims=True) + TIE_TOLERANCE
    with np.errstate(invalid="ignore"):
        entropy = entr(clipped / clipped.sum(axis=1, keepdims=True)).sum(axis=1)
    # The maximum over layers is biased upward, so the test is Bonferroni-corrected for their count.
    margins = scores - np.maximum(chance, 0)[:, None]
    margin = (margins if balanced_margins is None else balanced_margins)[:, is_best[0].argmax()]
    threshold = -ndtri(0.025 / len(depths)) * np.nanstd(margin[1:]) + TIE_TOLERANCE
    measures = {
        "position": depths[is_best.argmax(axis=1)],
        "last": depths[::-1][is_best[:, ::-1].argmax(axis=1)],
        "centre": offsets @ depths / offsets.sum(axis=1),
        "strength": strength,
        "width": np.where(strength > 0, is_near_peak.mean(axis=1), np.nan),
        "entropy": entropy,
        "informative": np.full(len(scores), float(margin[0] > threshold)),
    }
    return {name: np.where(np.isnan(strength), np.nan, draws) for name, draws in measures.items()}


def average_measures(measures: list[dict[str, Draws]]) -> dict[str, Draws]:
    """Average each measure over targets or corpora, ignoring undefined values."""
    return {
        name: np.ma.masked_invalid([item[name] for item in measures]).mean(axis=0).filled(np.nan)
        for name in measures[0]
    }


def compute_percentile_interval(draws: Draws, upper: Draws | None = None) -> dict[str, Draws]:
    """Return the 95% percentile interval of `draws`. `upper`, if given, supplies `high`."""
    upper = draws if upper is None else upper
    return {"low": np.nanquantile(draws[1:], 0.025, 0), "high": np.nanquantile(upper[1:], 0.975, 0)}


def summarize_measures(measures: dict[str, Draws]) -> dict[str, object]:
    """Return the point estimates, with intervals for `position`, `centre` and `strength`."""
    row: dict[str, object] = {}
    for name, draws in measures.items():
        if name != "last":
            row[name] = draws[0]
        if name in ("position", "centre", "strength"):
            upper = measures["last"] if name == "position" else None
            interval = compute_percentile_interval(draws, upper)
            row |= {f"{name}_{bound}": value for bound, value in interval.items()}
    return row
