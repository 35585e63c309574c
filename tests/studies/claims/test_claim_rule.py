import numpy as np
import pandas as pd
import pytest
from scipy import stats

from phonoprobe.studies.claims.claim_rule import (
    ClaimRange,
    combine_cases,
    decide_verdict,
    rescale_intervals,
)

BELOW, WITHIN = ClaimRange("below", 0, 4), ClaimRange("within", 0, 2)


def create_cases(*rows, **columns):
    return pd.DataFrame(rows, columns=["value", "low", "high"]).assign(**{"corpus": "a"} | columns)


@pytest.mark.parametrize(
    ("claim", "case", "verdict"),
    [
        (BELOW, (-5, -8, -2), "reproduced"),
        (BELOW, (-1, -1.5, -0.5), "reproduced"),  # significant, but smaller than published
        (BELOW, (-2, -5, 1), "inconclusive"),
        (BELOW, (0, -1, 1), "not reproduced"),
        (ClaimRange("above", 0, 0), (0, -1, 1), "inconclusive"),  # the paper gives no size
        (ClaimRange("above", 0, 0), (-2, -3, -1), "not reproduced"),
        (ClaimRange("above", 0.5, 0.23), (0.55, 0.4, 0.7), "not reproduced"),
        (WITHIN, (0, -1, 1), "reproduced"),
        (WITHIN, (0, -9, 9), "inconclusive"),  # too little data is not "no effect"
        (WITHIN, (-4, -5, -3), "not reproduced"),
        (ClaimRange("at most", 0, 2), (-6, -9, 1), "reproduced"),
    ],
)
def test_decide_verdict_compares_interval_with_claim(claim, case, verdict):
    assert decide_verdict(create_cases(case), claim)["verdict"] == verdict


def test_decide_verdict_does_not_cancel_opposite_effects():
    result = decide_verdict(create_cases((5, 4, 6), (-5, -6, -4)), WITHIN)
    assert (result["verdict"], result["reason"]) == (
        "inconclusive",
        "the groups or encoders disagree",
    )


def test_decide_verdict_does_not_average_out_one_significant_effect():
    assert (
        decide_verdict(create_cases(*[(0, -1, 1)] * 7, (6, 5, 7)), WITHIN)["verdict"]
        == "inconclusive"
    )


@pytest.mark.parametrize(
    ("matched", "verdict"), [(-3, "reproduced"), (1, "inconclusive"), (np.nan, "inconclusive")]
)
def test_decide_verdict_requires_agreement_on_shared_words(matched, verdict):
    assert decide_verdict(create_cases((-5, -8, -2), matched=matched), BELOW)["verdict"] == verdict


def test_combine_cases_narrows_with_corpora_but_not_encoders():
    assert combine_cases(create_cases(*[(1, -1, 3)] * 6)) == (1, -1, 3)
    combined = combine_cases(create_cases(*[(1, -1, 3)] * 4, corpus=list("abcd")))
    assert combined == pytest.approx((1, 0, 2))


def test_rescale_intervals_contains_exact_t_interval():
    wide_bound, exact_bound = stats.t.ppf([0.9975, 0.975], 8)
    row = pd.DataFrame([{"x": 0, "x_low": -wide_bound, "x_high": wide_bound, "confidence": 0.995}])
    assert exact_bound < rescale_intervals(row, "x", 1).high.item() < wide_bound
