"""Confidence intervals and t-tests with the speaker as the sampling unit."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # loads a submodule on first use; scipy.stats takes a second

# One component of an estimate's variance, and its degrees of freedom.
VarianceTerm = tuple[float, float]


class Estimate(NamedTuple):
    """A point estimate and its confidence interval. A field is NaN if the data are insufficient."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the fields as the columns `<name>`, `<name>_low` and `<name>_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def compute_speaker_variance(values: pd.Series) -> VarianceTerm:
    """Return the variance of the mean of per-speaker `values` due to the choice of speakers."""
    return values.var() / max(values.count(), 1), values.count() - 1


def compute_training_variance(replication_means: pd.Series) -> VarianceTerm:
    """Return the variance due to the choice of the probes' training speakers.

    Replications share most of their training speakers, so averaging them does not remove it. This
    is Nadeau and Bengio's correction: the variance of `replication_means` times the ratio of test
    to training speakers.
    """
    degrees_of_freedom = replication_means.count() - 1
    return replication_means.var() / max(degrees_of_freedom, 1), degrees_of_freedom


def compute_t_interval(value: float, terms: list[VarianceTerm], level: float) -> Estimate:
    """Return the two-sided t interval at confidence `level`, with Satterthwaite's approximation."""
    variance = sum(component for component, _ in terms)
    if np.isnan(variance):
        return Estimate(value)
    if variance == 0:
        return Estimate(value, value, value)
    degrees_of_freedom = variance**2 / sum(component**2 / degrees for component, degrees in terms)
    half_width = scipy.special.stdtrit(degrees_of_freedom, (1 + level) / 2) * np.sqrt(variance)
    return Estimate(value, value - half_width, value + half_width)


def compute_probe_mean(scores: pd.DataFrame, column: str, level: float) -> Estimate:
    """Estimate the mean of `column`. `scores` has a row per test speaker, with `replication`."""
    training_term = compute_training_variance(scores.groupby("replication")[column].mean())
    terms = [compute_speaker_variance(scores[column]), training_term]
    return compute_t_interval(scores[column].mean(), terms, level)


def compute_probe_difference(
    scores: pd.DataFrame, reference_scores: pd.DataFrame, column: str, level: float
) -> Estimate:
    """Estimate the difference between two groups' means of `column` under the same probes.

    F1 varies far more between speakers than between probes, so training is attributed only the
    variance between replications that their test speakers do not explain. That term's degrees
    of freedom shrink in proportion to it, so the interval is continuous where it reaches zero.
    """
    first, second = (table.groupby("replication")[column] for table in (scores, reference_scores))
    total, degrees = compute_training_variance(first.mean() - second.mean())
    terms = [compute_speaker_variance(table[column]) for table in (scores, reference_scores)]
    excess = total - sum(variance for variance, _ in terms) * (degrees + 1) / max(degrees, 1)
    if excess > 0:
        terms.append((excess, degrees * excess / total))
    return compute_t_interval(scores[column].mean() - reference_scores[column].mean(), terms, level)


def compute_welch_difference(values: pd.Series, reference: pd.Series, level: float) -> Estimate:
    """Estimate the mean of `values` minus the mean of `reference`, with Welch's interval."""
    terms = [compute_speaker_variance(values), compute_speaker_variance(reference)]
    return compute_t_interval(values.mean() - reference.mean(), terms, level)


def compute_mean_ratio(values: pd.Series, reference: pd.Series, level: float) -> Estimate:
    """Estimate the ratio of the two means, with Welch's interval on its logarithm."""
    terms = [compute_speaker_variance(sample / sample.mean()) for sample in (values, reference)]
    log_ratio = np.log(values.mean() / reference.mean())
    return Estimate(*np.exp(compute_t_interval(log_ratio, terms, level)))


def compute_t_tests(table: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """Test the mean of `column` against zero for each combination of `keys`.

    Returns the mean, `<column>_sem`, `<column>_p` (one-sided, in the direction of the mean) and
    `<column>_q` (Benjamini-Hochberg within each `variable`, counting both directions as tested).
    """
    cells = table.groupby(keys)[column]
    mean, sem = cells.mean(), cells.sem()
    p = pd.Series(scipy.stats.t.sf((mean / sem).abs(), cells.count() - 1), mean.index)
    q = (2 * p.dropna()).groupby("variable").transform(scipy.stats.false_discovery_control)
    q = q.reindex(p.index)  # if every p is NaN, `q` is empty and has lost the index names
    return pd.DataFrame({column: mean, f"{column}_sem": sem, f"{column}_p": p, f"{column}_q": q})
