"""The rule that reduces a claim's cases to an estimate, a confidence interval and a verdict."""

from collections.abc import Callable, Mapping
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import scipy

from phonoprobe.studies.claims.speaker_influences import pool_half_widths
from phonoprobe.studies.statistics import Estimate

Evidence = TypeVar("Evidence")

CONFIDENCE_LEVEL = 0.95
NORMAL_QUANTILE = float(scipy.special.ndtri((1 + CONFIDENCE_LEVEL) / 2))
ESTIMATE_COLUMNS = ["value", "low", "high"]
VERDICTS = ("reproduced", "not reproduced", "inconclusive", "not testable on this data")
REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_TESTABLE = VERDICTS
SYNTHETIC_SPEECH_REASON = "generated speech tests no claim about real speakers"
REAL_SPEECH = "real speech"


class UntestableClaimError(Exception):
    """The data cannot test a claim.

    `needs` is a noun phrase for the missing input, and `value` a descriptive point estimate.
    """

    def __init__(self, reason: str, needs: str, value: float = np.nan) -> None:
        super().__init__(reason)
        self.needs, self.value = needs, value


def describe_missing_models(counts: Mapping[str, int], min_count: int) -> str:
    """Name the models that raise each of `counts` to `min_count`, as in "1 more Conformer"."""
    return " and ".join(
        f"{min_count - count} {'more ' if count else ''}{noun}"
        + ("s" if min_count - count > 1 else "")
        for noun, count in counts.items()
        if count < min_count
    )


class Measure(NamedTuple, Generic[Evidence]):
    """How a claim is measured.

    Attributes:
        compute_cases: Takes the evidence and the claim's subject. Returns one row per case, with
            `corpus`, `value`, `low`, `high` and optionally `matched` (the value on shared words)
            and `influences` (see `speaker_influences`).
        unit: The unit of `value`.
        margin_setting: The diagnosis setting that is used if the paper gives no effect size.
    """

    compute_cases: Callable[[Evidence, str], pd.DataFrame]
    unit: str
    margin_setting: str = ""


class ClaimRange(NamedTuple):
    """What a claim asserts about its measure. `size` is a distance from `bound`."""

    side: Literal["above", "below", "within", "at most"]
    bound: float
    size: float

    def get_claimed_range(self) -> tuple[float, float]:
        """Return the range of values for which the claim is true."""
        directional = {"above": (self.bound, np.inf), "below": (-np.inf, self.bound)}
        return directional.get(self.side, self.get_published_range())

    def get_published_range(self) -> tuple[float, float]:
        """Return the range of values that are consistent with the published effect size."""
        low, high = self.bound - self.size, self.bound + self.size
        ranges = {"above": (high, np.inf), "below": (-np.inf, low), "at most": (-np.inf, high)}
        return (low, high) if self.side == "within" else ranges[self.side]


def rescale_intervals(rows: pd.DataFrame, name: str, scale: float | pd.Series) -> pd.DataFrame:
    """Convert the estimate `name` to cases, narrowed from `rows.confidence` to `CONFIDENCE_LEVEL`.

    The ratio of normal quantiles is conservative: a t interval would narrow further.
    """
    ratio = NORMAL_QUANTILE / scipy.special.ndtri((1 + rows.confidence) / 2)
    bounds = {
        bound: (rows[name] + ratio * (rows[f"{name}_{bound}"] - rows[name])) * scale
        for bound in ("low", "high")
    }
    return rows.assign(value=rows[name] * scale, **bounds)


def combine_cases(cases: pd.DataFrame) -> Estimate:
    """Average `cases` within each corpus, then over corpora.

    The cases of a corpus share speakers, who are resampled jointly. The bounds of cases without
    `influences` are averaged, which is conservative under any correlation. Corpora are treated as
    independent.
    """
    corpora = [rows for _, rows in cases.groupby("corpus")]

    def pool_bound(rows: pd.DataFrame, bound: str) -> float:
        influences = list(rows.get("influences", [None] * len(rows)))
        return pool_half_widths(list((rows[bound] - rows.value).abs()), influences, NORMAL_QUANTILE)

    lower_width, upper_width = (
        np.linalg.norm([pool_bound(rows, bound) for rows in corpora]) / len(corpora)
        for bound in ("low", "high")
    )
    value = np.mean([rows.value.mean() for rows in corpora])
    return Estimate(value, value - lower_width, value + upper_width)


def decide_verdict(cases: pd.DataFrame, claim: ClaimRange) -> dict[str, object]:
    """Return the combined estimate, its verdict and, if that is inconclusive, the reason."""
    combined = combine_cases(cases)
    by_corpus = cases.reindex(columns=["corpus", "matched"]).groupby("corpus").matched.mean()
    matched = by_corpus.mean(skipna=False)
    claimed_low, claimed_high = claim.get_claimed_range()
    published_low, published_high = claim.get_published_range()
    values = np.append(cases.value, matched)
    if claimed_low < combined.low and combined.high < claimed_high:
        verdict, agrees = REPRODUCED, (claimed_low < values) & (values < claimed_high)
    else:
        verdict, agrees = NOT_REPRODUCED, (values < published_low) | (published_high < values)
    excludes_published = combined.high < published_low or published_high < combined.low
    confirms_null = verdict == REPRODUCED and claim.side in ("within", "at most")
    has_contrary_case = ((cases.high < claimed_low) | (claimed_high < cases.low)).any()
    uses_matched = "matched" in cases
    conditions = {
        "the interval allows both answers": verdict == NOT_REPRODUCED and not excludes_published,
        "the groups or encoders disagree": agrees[:-1].mean() <= 0.5,
        "a group shows a clear effect": confirms_null and has_contrary_case,
        "the groups share too few words to rule out the text": uses_matched and np.isnan(matched),
        "it changes on the words that all groups spoke": uses_matched and not agrees[-1],
    }
    reason = next((reason for reason, applies in conditions.items() if applies), "")
    outcome = {"verdict": INCONCLUSIVE if reason else verdict, "reason": reason}
    return combined._asdict() | {"matched": matched, "cases": len(cases)} | outcome
