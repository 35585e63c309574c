"""The verdict rule, on given intervals and on simulated speakers."""

import numpy as np
import pytest

from phonoprobe.studies.finetuning_effects.verdict_rule import EFFECTS, judge_change
from phonoprobe.studies.statistics import Estimate
from tests.studies.finetuning_effects.simulated_scores import simulate_verdicts


@pytest.mark.parametrize(
    ("change", "noise_floor", "is_verified", "verdict", "reason"),
    [
        ((0.05, 0.03, 0.07), 0.01, True, "increase", ""),
        ((-0.05, -0.07, -0.03), 0.01, False, "decrease", ""),
        ((0.05, 0.03, 0.07), 0.04, True, "inconclusive", "not ruled out"),
        ((0.01, 0.008, 0.012), 0.001, True, "no effect", ""),
        ((0, -0.01, 0.01), 0.001, False, "inconclusive", "no proof"),
        ((0, -0.01, 0.01), 0.015, True, "inconclusive", "not ruled out"),
        ((-0.015, -0.03, 0), 0, True, "inconclusive", "not ruled out"),
        ((0.05, 0.03, 0.07), np.nan, True, "inconclusive", "no noise floor"),
        ((0.05,), 0.01, True, "inconclusive", "too little speech"),
        ((0, 0, 0), 0, True, "inconclusive", "left this layer"),
    ],
)
def test_judge_change_returns_verdict_and_reason(change, noise_floor, is_verified, verdict, reason):
    actual = judge_change(Estimate(*change), noise_floor, 0.02, is_verified)
    assert actual.verdict == verdict
    assert reason in actual.reason
    assert bool(reason) == bool(actual.reason)


def test_judge_change_requires_effect_above_threshold():
    change = Estimate(0.05, 0.03, 0.07)
    assert judge_change(change, 0.001, 0.02, True, threshold=0.04).verdict == "increase"
    assert "another seed" in judge_change(change, 0.001, 0.02, True, threshold=0.06).reason


def test_build_verdicts_limits_false_positives_and_detects_effect():
    rng = np.random.default_rng(0)
    assert sum(simulate_verdicts(rng, 10, 0, 0).isin(EFFECTS).any() for _ in range(20)) <= 1
    assert all((simulate_verdicts(rng, 30, -3, 0)["other"] == "decrease").all() for _ in range(5))
