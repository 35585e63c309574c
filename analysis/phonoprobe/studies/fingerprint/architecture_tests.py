"""Statistical tests on peak positions: t-tests, a regression on size, and a classifier."""

from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray
from pydantic import Field

from phonoprobe.config.params import Settings
from phonoprobe.studies.fingerprint.probe_targets import FEATURES

MIN_STD = 1e-9
ZERO_VARIANCE_REASON = "the positions do not vary"


class StatisticsSettings(Settings):
    """`fingerprint.statistics` in params.yaml."""

    resamples: int = Field(ge=100)
    min_models: int = Field(ge=3)
    seed: int = Field(ge=0)


@dataclass
class Contrast:
    """A row of tests.csv: `delta` is `mean` minus `other_mean`. `reason` is set if untested."""

    feature: str
    models: int
    other_models: int
    mean: float
    other_mean: float
    delta: float
    low: float = np.nan
    high: float = np.nan
    t: float = np.nan
    df: float = np.nan
    p: float = np.nan
    p_bonferroni: float = np.nan
    cohens_d: float = np.nan
    reason: str = ""


def describe_insufficient_models(first: int, second: int, settings: StatisticsSettings) -> str:
    """Return why samples of sizes `first` and `second` cannot be tested, or "" if they can."""
    if min(first, second) >= settings.min_models:
        return ""
    return f"it takes {settings.min_models} models on each side, and there are {first} and {second}"


def compare_peak_positions(
    first: pd.DataFrame, second: pd.DataFrame, settings: StatisticsSettings, paired: bool = False
) -> pd.DataFrame:
    """Run a pooled-variance or `paired` t-test and a percentile bootstrap for each feature."""
    rows = []
    for feature in FEATURES:
        a, b = first[feature].dropna(), second[feature].dropna()
        a, b = a.align(b, "inner") if paired else (a, b)
        row = Contrast(feature, len(a), len(b), a.mean(), b.mean(), a.mean() - b.mean())
        row.reason = describe_insufficient_models(len(a), len(b), settings)
        if not row.reason:
            samples = [a - b] if paired else [a, b]
            _add_test_results(row, [sample.to_numpy() for sample in samples], settings)
        rows.append(asdict(row))
    table = pd.DataFrame(rows)
    return table.assign(p_bonferroni=np.minimum(table.p * table.p.count(), 1))


def _add_test_results(row: Contrast, samples: list[NDArray], settings: StatisticsSettings) -> None:
    degrees_of_freedom = sum(len(x) - 1 for x in samples)
    pooled_std = np.sqrt(sum(len(x) * x.var() for x in samples) / degrees_of_freedom)
    if pooled_std < MIN_STD:
        row.reason = ZERO_VARIANCE_REASON
        return
    row.df, row.cohens_d = degrees_of_freedom, row.delta / pooled_std
    row.t = row.cohens_d / np.sqrt(sum(1 / len(x) for x in samples))
    row.p = 2 * scipy.stats.t.sf(abs(row.t), degrees_of_freedom)
    rng = np.random.default_rng(settings.seed)
    means = [rng.choice(np.sort(x), (settings.resamples, len(x))).mean(axis=1) for x in samples]
    row.low, row.high = np.quantile(means[0] - sum(means[1:]), [0.025, 0.975])


def regress_peak_positions(peaks: pd.DataFrame, settings: StatisticsSettings) -> pd.DataFrame:
    """Regress each feature's position on a Conformer indicator and the natural log of size."""
    from statsmodels.regression.linear_model import OLS  # slow to import

    terms = ["beta_arch", "p_arch", "beta_size", "p_size", "standard_arch", "standard_size"]
    rows = []
    for feature in FEATURES:
        models = peaks.dropna(subset=[feature, "params_millions"])
        y, is_conformer = models[feature].to_numpy(), models.architecture == "conformer"
        x = np.c_[np.ones(len(y)), is_conformer, np.log(models.params_millions)]
        if reason := describe_insufficient_models(sum(is_conformer), sum(~is_conformer), settings):
            row = {"reason": reason}
        elif np.linalg.matrix_rank(x) < 3:
            row = {"reason": "size does not vary within an architecture"}
        elif (fit := OLS(y, x).fit()).ssr < MIN_STD**2:
            row = {"reason": ZERO_VARIANCE_REASON}
        else:
            beta, p, standardized = fit.params, fit.pvalues, fit.params * x.std(axis=0) / y.std()
            values = [beta[1], p[1], beta[2], p[2], *standardized[1:]]
            row = dict(zip(terms, values, strict=True), reason="")
        rows.append({"feature": feature, **row})
    return pd.DataFrame(rows, columns=["feature", *terms, "reason"])


def evaluate_architecture_classifier(
    peaks: pd.DataFrame, unit: str, settings: StatisticsSettings
) -> dict[str, object]:
    """Cross-validate a Conformer classifier, leaving out one `unit` ("model" or "family") per fold.

    Uses the features that no model lacks. Returns the AUC with its interval, the number of correct
    predictions, and the standardized coefficients of a fit to all models.
    """
    # scikit-learn is slow to import.
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    features = [feature for feature in FEATURES if peaks[feature].notna().all()]
    x, y = peaks[features].to_numpy(), (peaks.architecture == "conformer").to_numpy()
    row: dict[str, object] = {"models": len(y)}
    row |= dict.fromkeys(("auc", "low", "high", "correct", *FEATURES), np.nan)
    units = peaks[unit]
    reason = describe_insufficient_models(units[y].nunique(), units[~y].nunique(), settings)
    if reason or not features:
        reason = reason.replace("models", "families") if unit == "family" else reason
        return row | {"reason": reason or "no feature is known for every model"}

    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=1))
    probabilities = cross_val_predict(
        classifier, x, y, groups=units.factorize()[0], cv=LeaveOneGroupOut(), method="predict_proba"
    )[:, 1]
    # The AUC is the fraction of concordant Conformer-Transformer pairs; a tie counts as half.
    concordance = (np.sign(np.sort(probabilities[y])[:, None] - np.sort(probabilities[~y])) + 1) / 2
    rng, resamples = np.random.default_rng(settings.seed), settings.resamples
    a, b = (rng.multinomial(n, np.full(n, 1 / n), resamples) / n for n in concordance.shape)
    row["low"], row["high"] = np.quantile((a @ concordance * b).sum(axis=1), [0.025, 0.975])
    row |= zip(features, classifier.fit(x, y)[-1].coef_[0], strict=True)
    correct_count = ((probabilities > 0.5) == y).sum()
    return row | {"auc": concordance.mean(), "correct": correct_count, "reason": ""}
