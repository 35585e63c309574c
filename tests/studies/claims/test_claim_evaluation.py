import numpy as np
import pandas as pd
import pytest
from scipy import stats

from phonoprobe.io.tables import read_csvs
from phonoprobe.studies.claims.row_selection import list_recognition_encoders
from tests.project import ROOT
from tests.studies.claims.fake_results import COMPARISON, create_fake_results, evaluate_fake_results


@pytest.fixture(scope="module")
def six_model_results(tmp_path_factory):
    return evaluate_fake_results(
        create_fake_results(3, 3, variants=2), tmp_path_factory.mktemp("six")
    )


def test_evaluate_claims_reproduces_known_effects(six_model_results):
    tested = six_model_results["tested"]
    assert set(tested.verdict[["H1", "H5", "H6", "H7", "H10", "H11", "R14"]]) == {"reproduced"}
    assert tested.value["H12"] == pytest.approx(7.75 - 2 * 4)
    assert tested.value["H7"] == pytest.approx(4.5)  # the in-domain gain
    assert tested.value["H1"] == pytest.approx(-7.75)
    assert tested.cases["H1"] == len(six_model_results["joined_models"]) == 6  # no variant counts
    half_width = stats.t.ppf(0.975, 58) * 0.01 * np.sqrt(2)
    assert tested.high["H10"] == pytest.approx(100 * (1.1 * np.exp(half_width) - 1))
    assert tested.reason["H2"] == "no corpus compares children with adults"
    assert tested.needs["H16"] == "3 self-supervised encoders"
    assert list(tested.needs.notna()) == list(tested.verdict == "not testable on this data")


def test_evaluate_claims_matches_t_test_on_published_table(six_model_results):
    peaks = pd.read_csv(ROOT / "data/published/roll-peak-positions.csv")
    samples = (peaks.phoneme[peaks.architecture == name] for name in ("conformer", "transformer"))
    expected, row = (
        stats.ttest_ind(*samples).confidence_interval(),
        six_model_results["recomputed"].loc["R1"],
    )
    assert (row.low, row.high) == pytest.approx(expected, abs=1e-4)
    assert (row.verdict, row.figures) == ("reproduced", 5)


def test_evaluate_claims_rejects_synthetic_speech(tmp_path):
    tested = evaluate_fake_results(create_fake_results(3, 3, generated=True), tmp_path)["tested"]
    assert set(tested.verdict) == {"not testable on this data"}
    assert tested.value.isna().all()


def test_evaluate_claims_omits_interval_for_too_few_models(tmp_path):
    results = evaluate_fake_results(create_fake_results(1, 1, variants=4), tmp_path)
    assert set(results["tested"].verdict) == {"not testable on this data"}
    assert results["tested"].reason["H1"].endswith("and there are 2")
    assert results["tested"].needs["H1"] == "1 more recognition encoder"
    assert set(results["tested"].needs["R14"].split(" and ")) == {
        "2 more Conformers",
        "2 more Transformers",
    }
    assert results["tested"].value["R14"] == pytest.approx(5.1)
    assert results["joined_tests"].low.isna().all()


@pytest.mark.parametrize(
    ("acted", "floor", "verdict"),
    [
        (True, 0, "reproduced"),
        (True, 0.02, "inconclusive"),
        (False, 0, "not testable on this data"),
    ],
)
def test_null_claim_requires_verified_run_and_low_noise(tmp_path, acted, floor, verdict):
    run = COMPARISON | {"encoder": "e0", "run": "det-dat"}
    change = {"change": 0, "change_low": -0.01, "change_high": 0.01, "confidence": 0.95}
    group = {"group": "hindi", "reference": "english", "measure": "gain", "floor": floor}
    finetuning = {
        "verdicts": pd.DataFrame([run | change | group]),
        "actions": pd.DataFrame([run | {"intended": True, "acted": acted}]),
    }
    tested = evaluate_fake_results(create_fake_results(1) | {"finetuning": finetuning}, tmp_path)[
        "tested"
    ]
    assert tested.verdict["H13"] == verdict


def test_list_recognition_encoders_counts_each_checkpoint_once():
    encoders = pd.DataFrame(
        [
            ("ssl", None, None, "self-supervised"), ("asr", None, None, "recognition"),
            ("ssl-ctc", "ssl", "ctc", "recognition"), ("ssl-dat", "ssl", "det-dat", "recognition"),
            ("asr-ctc", "asr", "ctc", "recognition"), ("random", None, None, "none"),
        ],
        columns=["encoder", "base", "run", "training"],
    )  # fmt: skip
    assert list_recognition_encoders(encoders) == ["asr", "ssl-ctc"]


@pytest.mark.parametrize(
    ("informative", "uses_accent", "verdict"),
    [(1, True, "reproduced"), (0, True, "not testable on this data"), (0, False, "reproduced")],
)
def test_auc_claim_rejects_chance_level_features(tmp_path, informative, uses_accent, verdict):
    fingerprint = read_csvs(ROOT / "data/results/demo/published")
    fingerprint["fingerprints"] = pd.DataFrame(
        {"encoder": fingerprint["peaks"].model, "feature": "accent", "informative": informative}
    )
    if not uses_accent:
        fingerprint["classifier"]["accent"] = np.nan
    assert (
        evaluate_fake_results(create_fake_results() | {"fingerprint": fingerprint}, tmp_path)[
            "tested"
        ].verdict["R9"]
        == verdict
    )


def test_evaluate_claims_omits_estimate_for_chance_level_peaks(tmp_path):
    fingerprint = read_csvs(ROOT / "data/results/demo/fingerprint")
    fingerprint["fingerprints"]["informative"] = (
        fingerprint["fingerprints"].feature != "accent"
    ).astype(int)
    tested = evaluate_fake_results(create_fake_results() | {"fingerprint": fingerprint}, tmp_path)[
        "tested"
    ]
    assert "it takes 3 models" in tested.reason["R1"] and pd.notna(tested.value["R1"])
    assert "above chance" in tested.reason["R3"] and pd.isna(tested.value["R3"])
