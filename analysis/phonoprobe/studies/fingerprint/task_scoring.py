"""Fit one probe on one layer, and reduce its predictions to sums per test speaker."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import log_softmax

from phonoprobe.probes.linear import LinearProbe, Matrix, TrainingSet, fit_pca_projection
from phonoprobe.probes.logistic import tune_logistic_batch
from phonoprobe.probes.mlp import EARLY_STOPPING_EPOCHS, iter_adam_epochs
from phonoprobe.probes.ridge import fit_ridge_path
from phonoprobe.studies.fingerprint.probe_tasks import (
    FingerprintProbeSettings,
    ProbeTask,
    RowIndices,
)

# With more classes each solver step costs more, and accuracy converges at a looser tolerance.
SOLVER_TOLERANCE_PER_CLASS = 7e-5
MAX_ROW_LOSS = 20  # bounds the validation loss of a class that is absent from the training rows
SUM_COLUMNS = ("count", "error", "total", "squares", "balanced_margin")


def score_task(
    x: Matrix, task: ProbeTask, probe: str, settings: FingerprintProbeSettings
) -> pd.DataFrame:
    """Fit `probe` on each fold of `task`, and return the speaker sums of its test predictions."""
    predictions = [_predict_test_rows(x, task, fold, probe, settings) for fold in task.folds]
    return compute_speaker_sums(np.concatenate(predictions), task)


def compute_speaker_sums(predictions: Matrix, task: ProbeTask) -> pd.DataFrame:
    """Return sufficient statistics per target and test speaker for scoring any speaker resample.

    `predictions` contains the test rows of each fold in order. `error` is the weighted sum of
    misclassifications or squared errors, and `count` the sum of the weights. `total` and `squares`
    sum the target values and their squares, and are NaN for a categorical target.
    `balanced_margin` is from `_compute_balanced_margins`, and NaN for a numeric target.
    """
    test_rows = np.concatenate([test for *_, test in task.folds])
    y = task.y[test_rows].reshape(len(test_rows), -1).astype(np.float64)
    if task.class_count:
        terms = {"error": predictions.argmax(axis=1)[:, None] != y}
    else:
        terms = {"error": (predictions - y) ** 2, "total": y, "squares": y**2}
    speaker_codes, speakers = pd.factorize(task.speakers[test_rows], sort=True)
    bins = (speaker_codes[:, None] * y.shape[1] + np.arange(y.shape[1])).ravel()
    sums = {
        name: np.bincount(bins, (task.weights[test_rows, None] * term).ravel())
        for name, term in {"count": np.ones_like(y), **terms}.items()
    }
    if task.class_count:
        sums["balanced_margin"] = _compute_balanced_margins(
            ~terms["error"][:, 0], task.y[test_rows], task.weights[test_rows], speaker_codes
        )
    keys = {"speaker": speakers.repeat(y.shape[1]), "target": task.targets * len(speakers)}
    return pd.DataFrame(keys | {name: sums.get(name, np.nan) for name in SUM_COLUMNS})


def _compute_balanced_margins(
    is_correct: NDArray, y: NDArray, weights: NDArray, speaker_codes: NDArray
) -> NDArray:
    """Return a term per speaker; their sum is the balanced accuracy minus 1 / class count.

    A term is the speaker's deviation from their classes' recalls, plus an equal fraction of the
    sum. Resampling the terms therefore estimates the standard error at fixed class sizes.
    """
    classes, y = np.unique(y, return_inverse=True)
    weights = weights / np.bincount(y, weights)[y]
    recalls = np.bincount(y, weights * is_correct)
    speaker_counts = pd.Series(speaker_codes).groupby(y).nunique().to_numpy()
    bessel_factors = np.sqrt(speaker_counts / np.maximum(speaker_counts - 1, 1))
    residuals = weights * (is_correct - recalls[y]) * bessel_factors[y]
    deviations = np.bincount(speaker_codes, residuals)
    return (deviations + (recalls.sum() - 1) / len(deviations)) / len(classes)


def _predict_test_rows(
    vectors: Matrix,
    task: ProbeTask,
    fold: tuple[RowIndices, ...],
    probe: str,
    settings: FingerprintProbeSettings,
) -> Matrix:
    """Return the test logits or values of the candidate with the lowest validation loss."""
    x, x_validation, x_test = (vectors[rows] for rows in fold)
    y, y_validation, class_count = task.y[fold[0]], task.y[fold[1]], task.class_count

    def compute_loss(outputs: Matrix) -> NDArray:
        if not class_count:
            return ((outputs - y_validation) ** 2).mean(axis=0)
        cross_entropy = -log_softmax(outputs, axis=1)[np.arange(len(outputs)), y_validation]
        return np.minimum(cross_entropy, MAX_ROW_LOSS).mean()

    def score_candidate(candidate: LinearProbe) -> float:
        return -float(compute_loss(candidate.compute_outputs(x_validation)))

    def select_outputs(candidates: Iterable[Callable[[Matrix], Matrix]], limit: float) -> Matrix:
        """Keep each target's best outputs; stop after `limit` candidates without improvement."""
        min_losses, outputs, unimproved_count = np.array(np.inf), np.zeros(1, np.float32), 0
        for predict in candidates:
            losses = compute_loss(predict(x_validation))
            if (improved := losses < min_losses).any():
                outputs, unimproved_count = np.where(improved, predict(x_test), outputs), 0
                min_losses = np.minimum(losses, min_losses)
            elif (unimproved_count := unimproved_count + 1) >= limit:
                break
        return outputs

    if probe == "majority":
        prediction = np.bincount(y, minlength=class_count) if class_count else y.mean(axis=0)
        return np.tile(prediction, (len(x_test), 1))
    if probe in ("adam", "mlp"):
        hidden_widths = (settings.mlp_width,) if probe == "mlp" else ()
        epochs = iter_adam_epochs(x, y, class_count, hidden_widths, settings.seed)
        return select_outputs(epochs, EARLY_STOPPING_EPOCHS)
    if probe.startswith("pca-"):
        project = fit_pca_projection(x, int(probe.removeprefix("pca-")))
        x, x_validation, x_test = project(x), project(x_validation), project(x_test)
    if not class_count:
        fits = fit_ridge_path(x, y, settings.ridge_strengths)
        return select_outputs((fit.compute_outputs for fit in fits), np.inf)
    strengths, tolerance = settings.logistic_strengths, SOLVER_TOLERANCE_PER_CLASS * class_count
    sets, scorers = [TrainingSet([x], y)], [score_candidate]
    [tuned] = tune_logistic_batch(sets, scorers, class_count, strengths, tolerance)
    return tuned.probe.compute_outputs(x_test)
