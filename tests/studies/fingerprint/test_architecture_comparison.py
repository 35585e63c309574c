import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from phonoprobe.cli.commands import compare_peaks
from phonoprobe.errors import UserError
from phonoprobe.studies.fingerprint.architecture_comparison import compute_architecture_statistics
from phonoprobe.studies.fingerprint.peak_table import read_peak_table
from phonoprobe.studies.fingerprint.probe_targets import FEATURES
from phonoprobe.studies.fingerprint.published_statistics import recompute_published_statistics
from tests.studies.fingerprint.synthetic_embeddings import PUBLISHED_DIRECTORY, STATISTICS_SETTINGS

PEAK_TABLE_PATH = PUBLISHED_DIRECTORY / "roll-peak-positions.csv"
SIGNIFICANT_FEATURES = ["gender", "accent", "phoneme"]


@pytest.fixture(scope="module")
def tables():
    return recompute_published_statistics(PUBLISHED_DIRECTORY, STATISTICS_SETTINGS)


def write_peak_table(table, directory, **options):
    table.to_csv(directory / "peaks.csv", index=False, **options)
    return directory / "peaks.csv"


@pytest.mark.parametrize(
    ("comparison", "expected", "tolerance"),
    [
        ("all models", [0.0105, 0.0044, 0.0101], 5e-5),
        ("without Whisper", [0.88, 0.94, 0.49], 5e-3),
        ("one row per family", [0.82, 0.64, 0.25], 5e-3),
    ],
)
def test_statistics_reproduce_published_p_values(tables, comparison, expected, tolerance):
    p = tables["tests"].set_index("comparison").loc[comparison].set_index("feature").p
    assert p[SIGNIFICANT_FEATURES].tolist() == pytest.approx(expected, abs=tolerance)


def test_statistics_reproduce_published_classifier_and_regression(tables):
    classifier = tables["classifier"].set_index("comparison")
    assert classifier.auc["all models"] == pytest.approx(0.874, abs=5e-4)
    assert classifier.correct["all models"] == 18
    assert classifier.auc["leaving a family out"] == pytest.approx(0.67, abs=5e-3)
    p = tables["regression"].set_index("feature").p_arch
    assert p[SIGNIFICANT_FEATURES].tolist() == pytest.approx([0.014, 0.013, 0.014], abs=5e-4)


def test_checks_disagree_only_in_table_7_and_classifier(tables):
    checks = tables["checks"].query("feature != 'acoustic'")
    assert set(checks.source[~checks.agrees]) == {"Table 7", "B.3"}


def test_t_tests_match_scipy(tables):
    tests, peaks = tables["tests"].set_index(["comparison", "feature"]), tables["peaks"]
    samples = [rows[list(FEATURES)] for _, rows in peaks.groupby("architecture")]
    expected = stats.ttest_ind(*samples)
    np.testing.assert_allclose(tests.t["all models"], expected.statistic)
    np.testing.assert_allclose(tests.p_bonferroni["all models"], np.minimum(5 * expected.pvalue, 1))
    phoneme = peaks.set_index("model").phoneme
    names = [f"whisper-{size}" for size in ("tiny", "base", "small", "medium")]
    paired = stats.ttest_rel(phoneme[names].to_numpy(), phoneme[[f"{n}.en" for n in names]])
    assert tests.p["multilingual less English-only", "phoneme"] == pytest.approx(paired.pvalue)


def test_statistics_give_reason_for_untestable_features():
    peaks = read_peak_table(PEAK_TABLE_PATH).assign(
        accent=np.nan, gender=0.25, params_millions=300.0
    )
    tables = compute_architecture_statistics(
        peaks.query("family != 'whisper'"), STATISTICS_SETTINGS
    )
    tests = tables["tests"].query("comparison == 'all models'").set_index("feature")
    assert (
        list(tests.index[tests.p.isna()])
        == list(tests.index[tests.reason != ""])
        == SIGNIFICANT_FEATURES[:2]
    )
    assert tables["regression"].p_arch.isna().all()
    assert tables["classifier"].auc.notna().all()


def test_compare_json_ignores_row_order_and_decimal_commas(tmp_path, capsys):
    compare_peaks(PEAK_TABLE_PATH, as_json=True)
    expected = json.loads(capsys.readouterr().out)
    table = pd.read_csv(PEAK_TABLE_PATH)[::-1].rename(columns=str.title)
    table["Architecture"] = table.Architecture.str.title()
    compare_peaks(
        write_peak_table(table, tmp_path, sep=";", decimal=",", encoding="utf-8-sig"), as_json=True
    )
    assert json.loads(capsys.readouterr().out) == expected
    assert expected["auc"] == pytest.approx(0.874, abs=5e-4)
    assert expected["tests"]["gender"]["delta"] == pytest.approx(-0.126, abs=5e-4)
    assert expected["tests"]["gender"]["cohens_d"] == pytest.approx(-1.26, abs=5e-3)


def test_compare_omits_p_values_for_two_models_per_architecture(tmp_path, capsys):
    path = write_peak_table(pd.read_csv(PEAK_TABLE_PATH).iloc[[0, 3, 8, 10]], tmp_path)
    compare_peaks(path, as_json=True)
    record = json.loads(capsys.readouterr().out)
    assert record["auc"] is None and record["tests"]["gender"]["p"] is None
    compare_peaks(path)
    assert "it takes 3 models on each side" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda t: t.drop(columns="accent"), "no column accent"),
        (lambda t: t.assign(gender=100 * t.gender), r"row 2 \(canary-1b\): gender is .* 0 to 1"),
        (lambda t: t.assign(phoneme="early"), "phoneme is 'early'"),
        (lambda t: t.assign(params_millions="1,550"), "thousands separator"),
        (lambda t: t.assign(params_millions=0), "above 0"),
        (lambda t: t.replace("conformer", "lstm"), "expected transformer or conformer"),
        (lambda t: t[t.architecture == "transformer"], "has no conformer"),
        (lambda t: pd.concat([t, t[:1]]), "row 26 .* a unique, nonempty name"),
        (lambda t: t[:0], "has no transformer and no conformer"),
    ],
)
def test_compare_rejects_invalid_table(tmp_path, corrupt_table, message):
    with pytest.raises(UserError, match=message):
        compare_peaks(write_peak_table(corrupt_table(pd.read_csv(PEAK_TABLE_PATH)), tmp_path))


def test_read_peak_table_infers_decimal_separator_from_positions(tmp_path):
    table = pd.read_csv(PEAK_TABLE_PATH).assign(params_millions=94.371)
    assert set(
        read_peak_table(write_peak_table(table, tmp_path, sep=";", decimal=",")).params_millions
    ) == {94.371}
    with pytest.raises(UserError, match="thousands separator"):
        read_peak_table(
            write_peak_table(table.assign(params_millions="2.700"), tmp_path, sep=";", decimal=",")
        )
