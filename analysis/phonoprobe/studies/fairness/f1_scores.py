"""Scores of a phoneme probe, by speaker and phoneme."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from phonoprobe.probes.linear import Labels, LinearProbe, stack_classifiers
from phonoprobe.studies.fairness.phone_vectors import TokenReader, Tokens


def compute_class_f1(
    y_true: Labels, y_pred: Labels, class_count: int, weights: NDArray | None = None
) -> NDArray[np.float64]:
    """Return the F1 of each class, or NaN for a class that does not occur in `y_true`."""
    support = np.bincount(y_true, weights, class_count)
    totals = support + np.bincount(y_pred, weights, class_count)
    is_correct = (y_true == y_pred) * (1 if weights is None else weights)
    correct = np.bincount(y_true, is_correct, class_count)
    return np.divide(2 * correct, totals, out=np.full(class_count, np.nan), where=support > 0)


def compute_log_likelihood(probe: LinearProbe, tokens: Tokens) -> float:
    """Return the summed log-probability that `probe` assigns to the true phonemes."""
    log_probabilities = log_softmax(probe.compute_outputs(tokens.x), axis=1)
    return float(log_probabilities[range(len(tokens.y)), tokens.y].sum())


def predict_phonemes(
    probes: Sequence[LinearProbe], reader: TokenReader, speakers: Iterable[str]
) -> dict[str, Tokens]:
    """Return each speaker's tokens, with the predicted phonemes as `x`: tokens × probes."""
    predict = stack_classifiers(probes)
    tokens = ((speaker, reader(speaker)) for speaker in speakers)
    return {speaker: Tokens(predict(t.x), t.y, t.rows) for speaker, t in tokens}


def compute_speaker_f1(predictions: Iterable[Tokens], phoneme_count: int) -> NDArray[np.float64]:
    """Score values of `predict_phonemes`, as probes × speakers × phonemes."""
    scores = []
    for tokens in predictions:
        # Each probe has its own range of class indices, so one call scores them all.
        offsets = phoneme_count * np.arange(tokens.x.shape[1])
        y_true, y_pred = (tokens.y[:, None] + offsets).ravel(), np.add(tokens.x, offsets).ravel()
        f1 = compute_class_f1(y_true, y_pred, len(offsets) * phoneme_count)
        scores.append(f1.reshape(-1, phoneme_count))
    return np.stack(scores, axis=1)


def compute_macro_f1(f1: NDArray[np.float64]) -> NDArray[np.float64]:
    """Average the last axis of `f1` without its NaNs. If all are NaN, so is the result."""
    with np.errstate(invalid="ignore"):
        return np.nansum(f1, axis=-1) / np.isfinite(f1).sum(axis=-1)
