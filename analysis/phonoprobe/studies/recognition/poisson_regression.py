"""Gaps adjusted for the other variables, by Poisson regression with random speaker effects.

The model is that of Liu, Veliche and Peng (arXiv 2109.09061). Every covariate is constant within
a speaker, so the speakers' total counts give the same likelihood as their utterances' counts.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from phonoprobe.corpora.labels import find_column
from phonoprobe.studies.recognition.group_members import split_variable
from phonoprobe.studies.statistics import Estimate, compute_t_interval

Array = NDArray[np.float64]

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
STD_BOUNDS = (0.01, 5)
RIDGE_PENALTY = 1e-6  # keeps the coefficient of a level without errors finite
ADJUSTED_COLUMNS = [
    "variable", "group", *Estimate().to_columns("adjusted_ratio"), "adjusted_for",
    "adjusted_reason",
]  # fmt: skip


class PoissonFit(NamedTuple):
    """A fitted model, with the derivatives of each speaker's log-likelihood in its predictor."""

    coefficients: Array
    speaker_std: float
    scores: Array
    information: Array


def fit_poisson_model(design: Array, errors: Array, words: Array) -> PoissonFit:
    """Fit errors ~ Poisson(words × exp(design @ coefficients + speaker effect)).

    The normal speaker effect is integrated out by adaptive Gauss-Hermite quadrature.
    """
    offset, counts = np.log(words), errors[:, None]

    def integrate_effects(parameters: Array) -> tuple[float, Array, Array, Array]:
        """Return the log-likelihood, and each node's effect, mean count and posterior weight."""
        predictor, variance = offset + design @ parameters[:-1], parameters[-1] ** 2
        # The posterior mode solves errors - exp(predictor + mode) = mode / variance.
        omega = scipy.special.wrightomega(np.log(variance) + predictor + variance * errors)
        mode, scale = variance * errors - omega, np.sqrt(variance / (1 + omega))
        effects = mode[:, None] + scale[:, None] * NODES
        log_means = np.minimum(predictor[:, None] + effects, 100)
        means = np.exp(log_means)
        terms = counts * log_means - means - effects**2 / (2 * variance) + NODES**2 / 2
        terms += np.log(NODE_WEIGHTS) - np.log1p(omega)[:, None] / 2
        totals = scipy.special.logsumexp(terms, axis=1)
        return totals.sum(), effects, means, np.exp(terms - totals[:, None])

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        log_likelihood, effects, means, weights = integrate_effects(parameters)
        residuals, coefficients = weights * (counts - means), parameters[:-1]
        gradient = design.T @ residuals.sum(axis=1) - RIDGE_PENALTY * coefficients
        std_gradient = (residuals * effects).sum() / parameters[-1]
        loss = RIDGE_PENALTY * coefficients @ coefficients / 2 - log_likelihood + saturated
        return loss, -np.append(gradient, std_gradient)

    saturated = (scipy.special.xlogy(errors, errors) - errors).sum()  # keeps the loss near zero
    start = np.linalg.lstsq(design, np.log(errors + 0.5) - offset)[0]
    bounds = [(None, None)] * len(start) + [STD_BOUNDS]
    parameters = scipy.optimize.minimize(
        compute_loss, np.append(start, 0.5), jac=True, method="L-BFGS-B", bounds=bounds,
        options={"ftol": 1e-13, "maxcor": 30},
    ).x  # fmt: skip
    _, effects, _, weights = integrate_effects(parameters)
    variance, mean_effects = parameters[-1] ** 2, (weights * effects).sum(axis=1)
    effect_variances = (weights * (effects - mean_effects[:, None]) ** 2).sum(axis=1)
    information = np.maximum(1 - effect_variances / variance, 1e-12) / variance
    return PoissonFit(parameters[:-1], parameters[-1], mean_effects / variance, information)


def estimate_rate_ratio(fit: PoissonFit, design: Array, index: int, level: float) -> Estimate:
    """Estimate exp(coefficient `index`), with the larger of the model and sandwich variances."""
    influences = design @ np.linalg.pinv((design.T * fit.information) @ design)
    leverages = np.minimum((influences * design).sum(axis=1) * fit.information, 0.99)
    model_terms = influences[:, index] ** 2 * fit.information
    sandwich = (influences[:, index] ** 2 * fit.scores**2 / (1 - leverages)).sum()
    residual_degrees = max(len(design) - np.linalg.matrix_rank(design), 1)
    variance = max(model_terms.sum() * len(design) / residual_degrees, sandwich)
    effective_count = model_terms.sum() ** 2 / (model_terms**2).sum()
    degrees = np.clip(effective_count - 1, 1, residual_degrees)
    log_ratio = compute_t_interval(fit.coefficients[index], [(variance, degrees)], level)
    return Estimate(*np.exp(np.minimum(log_ratio, 100)))


def build_adjusted_ratios(
    speaker_rates: pd.DataFrame,
    members: pd.DataFrame,
    groups: pd.DataFrame,
    level: float,
    min_speakers: int,
) -> pd.DataFrame:
    """Return the `ADJUSTED_COLUMNS` of each non-reference group of `members`.

    The covariates are the other variables of `groups`. Their levels with fewer than `min_speakers`
    speakers are merged with the unlabeled speakers.
    """
    labels = groups.pivot(index="speaker", columns="variable", values="group")
    rows = []
    for variable, speakers in members[members.reason == ""].groupby("variable", sort=False):
        totals = speaker_rates.loc[speakers.speaker]
        names = list(speakers.group.unique())  # the reference group is first
        error_counts = totals.errors.groupby(speakers.group.to_numpy()).sum()
        covariates = _select_covariates(labels.loc[speakers.speaker], variable, min_speakers)
        columns = [np.ones(len(speakers)), *(speakers.group == name for name in names[1:])]
        for _, values in covariates.items():
            columns += [values == value for value in sorted(set(values))[1:]]
        design = np.column_stack(columns).astype(float)
        if len(names) > 1 and error_counts[names[0]]:
            fit = fit_poisson_model(design, *totals[["errors", "words"]].to_numpy(float).T)
        # A coefficient is estimable if its unit vector is in the row space of the design.
        gram = design.T @ design
        is_estimable = np.isclose(np.diag(np.linalg.pinv(gram, 1e-10) @ gram), 1)
        for index, group in enumerate(names[1:], 1):
            row = {"variable": variable, "group": group, "adjusted_for": ", ".join(covariates)}
            if not error_counts[group] or not error_counts[names[0]]:
                row["adjusted_reason"] = "the group or its reference group has no errors"
            elif not is_estimable[index]:
                row["adjusted_reason"] = "the group cannot be separated from the other variables"
            else:
                row |= estimate_rate_ratio(fit, design, index, level).to_columns("adjusted_ratio")
            rows.append(row)
    return pd.DataFrame(rows, columns=ADJUSTED_COLUMNS)


def _select_covariates(labels: pd.DataFrame, variable: str, min_speakers: int) -> pd.DataFrame:
    """Return the columns of `labels` that vary and share no component with `variable`."""
    covariates, components = {}, split_variable(variable)
    for name, values in labels.fillna("").items():
        values = values.where(values.map(values.value_counts()) >= min_speakers, "")
        overlaps = any(find_column(components, part) for part in split_variable(name))
        if not overlaps and values.nunique() > 1:
            covariates[name] = values
    return pd.DataFrame(covariates)
