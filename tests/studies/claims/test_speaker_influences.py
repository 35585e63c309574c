import numpy as np
import pandas as pd
import pytest

from phonoprobe.studies.claims.claim_rule import NORMAL_QUANTILE
from phonoprobe.studies.claims.speaker_influences import compute_mean_influences, pool_half_widths
from tests.studies.claims.fake_results import COMPARISON, create_fake_results, evaluate_fake_results


@pytest.mark.parametrize("shared_std", [0, 1, 10])
def test_pool_half_widths_matches_joint_bootstrap(shared_std):
    rng = np.random.default_rng(0)
    scores = pd.DataFrame(rng.normal(size=(100, 4)) + rng.normal(0, shared_std, (100, 1)))
    influences = [compute_mean_influences(scores[encoder]) for encoder in scores]
    actual = pool_half_widths(list(NORMAL_QUANTILE * scores.sem()), influences, NORMAL_QUANTILE)
    draws = scores.to_numpy()[rng.integers(100, size=(4000, 100))].mean(axis=(1, 2))
    assert actual == pytest.approx(NORMAL_QUANTILE * draws.std(), rel=0.04)


def test_pool_half_widths_keeps_unexplained_width():
    influences = pd.Series([0.1, -0.1])
    assert pool_half_widths([3], [influences], 2) == pytest.approx(3)
    assert pool_half_widths([3, 3], [influences, influences], 2) == pytest.approx(3)
    assert pool_half_widths([1, 3], [None, None], 2) == pytest.approx(2)


def create_speaker_tables(encoder_count):
    rng, score_tables, influence_tables = np.random.default_rng(0), [], []
    spread = rng.normal(size=40)
    for index in range(encoder_count):
        keys = COMPARISON | {"encoder": f"e{index}", "speaker": [f"s{n}" for n in range(40)]}
        columns = {name: rng.normal(1, 0.1, 40) for name in ("gain", "knn", "last_knn")}
        columns |= {"half_knn": spread + rng.normal(size=40), "half_f1": -spread}
        score_tables.append(pd.DataFrame(keys | columns | {"group": ["english", "hindi"] * 20}))
        parts = {name: rng.normal(0, 0.01, 40) for name in ("gap", "bias", "variance")}
        influence_tables.append(pd.DataFrame(keys | parts | {"group": "hindi"}))
    return {
        "speaker_scores": pd.concat(score_tables),
        "part_influences": pd.concat(influence_tables),
    }


def test_evaluate_claims_narrows_intervals_with_speaker_scores(tmp_path):
    averaged, pooled = (
        evaluate_fake_results(create_fake_results(6), tmp_path, tables)["tested"]
        for tables in (None, create_speaker_tables(6))
    )
    for claim in ("H1", "H6", "H10", "H12"):
        assert pooled.value[claim] == pytest.approx(averaged.value[claim])
        assert (pooled.high - pooled.low)[claim] < 0.7 * (averaged.high - averaged.low)[claim]
    assert averaged.verdict["H17"] == "not testable on this data"
    assert pooled.verdict["H17"] == "reproduced"
    assert pooled.low["H17"] < -np.sqrt(0.5) < pooled.high["H17"]


def test_evaluate_claims_rejects_confounded_gaps(tmp_path):
    tables = create_fake_results()
    tables["summary"]["diagnosis"] = tables["summary"].diagnosis.replace("bias", "confounded")
    tested = evaluate_fake_results(tables, tmp_path)["tested"]
    assert tested.reason[["H1", "H12"]].str.contains("too little text").all()
