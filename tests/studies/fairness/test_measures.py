import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from phonoprobe.config.params import read_default_params
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings, diagnose_group
from phonoprobe.studies.fairness.f1_scores import compute_class_f1
from phonoprobe.studies.fairness.knn import compute_phoneme_distances, select_coverage
from phonoprobe.studies.fairness.measurement_settings import KnnSettings, OutlierSettings
from phonoprobe.studies.fairness.phone_vectors import Tokens, remove_outliers
from phonoprobe.studies.statistics import (
    compute_probe_difference,
    compute_probe_mean,
    compute_welch_difference,
)
from tests.studies.fairness import reference

SETTINGS = read_default_params("diagnosis", DiagnosisSettings)
seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(1, 60))
def test_compute_class_f1_matches_sklearn_on_the_classes_present(seed, count):
    y_true, y_pred = np.random.default_rng(seed).integers(8, size=(2, count))
    assert np.nanmean(compute_class_f1(y_true, y_pred, 8)) == pytest.approx(
        reference.compute_macro_f1(y_true, y_pred)
    )


@given(seeds, st.lists(st.integers(1, 40), min_size=1, max_size=4))
def test_remove_outliers_matches_z_scores_within_cantelli_bound(seed, sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = np.random.default_rng(seed).standard_cauchy((len(y), 5)).astype(np.float32)
    inliers = remove_outliers(Tokens(x, y, np.arange(len(y))), len(sizes), 3)
    assert list(inliers.rows) == list(np.flatnonzero(reference.find_inliers(x, y, 3)))
    removed = sizes - np.bincount(inliers.y)
    assert (removed <= OutlierSettings(z=3).count_max_outliers(np.array(sizes))).all()


@pytest.mark.parametrize("width", [12, 200])
def test_compute_phoneme_distances_handles_a_constant_channel(width):
    y = np.repeat(np.arange(5), 8)
    x = np.random.default_rng(0).normal(y[:, None], 1, (40, width)).astype(np.float32)
    x[:, 3] = 0.1
    expected = reference.compute_knn_distances(x, y, 3, 0.95)
    np.testing.assert_allclose(
        compute_phoneme_distances(x, 8, read_default_params("knn", KnnSettings)),
        expected,
        rtol=1e-4,
    )


def test_select_coverage_lowers_the_token_count_to_reach_min_phonemes():
    usable_counts = pd.DataFrame([[9, 9, 5, 1]] * 9 + [[9, 2, 5, 9]], index=list("abcdefghij"))
    coverage = select_coverage(usable_counts, range(9, 3, -1), min_fraction=0.9, min_phonemes=3)
    assert (coverage.token_count, coverage.phonemes) == (5, [0, 1, 2])
    assert coverage.speakers == list("abcdefghi")
    assert select_coverage(usable_counts, [9], min_fraction=0.9, min_phonemes=3) is None


def test_compute_welch_difference_matches_scipy():
    rng = np.random.default_rng(0)
    values, reference_values = pd.Series(rng.normal(1, 3, 7)), pd.Series(rng.normal(0, 1, 20))
    expected = stats.ttest_ind(values, reference_values, equal_var=False).confidence_interval(0.99)
    assert compute_welch_difference(values, reference_values, 0.99)[1:] == pytest.approx(
        tuple(expected)
    )


@pytest.mark.parametrize("training_std", [0, 0.5])
def test_compute_probe_difference_has_nominal_coverage(training_std):
    rng, replication = np.random.default_rng(0), np.arange(30) % 5

    def simulate_scores():
        scores = rng.normal(size=30) + rng.normal(0, training_std, 5)[replication]
        return pd.DataFrame({"f1": scores, "replication": replication})

    gaps = [
        compute_probe_difference(simulate_scores(), simulate_scores(), "f1", 0.95)
        for _ in range(600)
    ]
    assert 0.92 < np.mean([gap.low < 0 < gap.high for gap in gaps]) < 0.995


def test_compute_probe_mean_includes_variance_between_replications():
    values = np.sort(np.random.default_rng(0).normal(size=50))
    interleaved, clustered = (
        compute_probe_mean(
            pd.DataFrame({"score": values, "replication": replication}), "score", 0.95
        )
        for replication in (np.arange(50) % 5, np.arange(50) // 10)
    )
    uncorrected = stats.ttest_1samp(values, 0).confidence_interval()
    assert clustered.high - clustered.low > 3 * (interleaved.high - interleaved.low)
    assert interleaved.low < uncorrected.low


def test_compute_probe_difference_is_continuous_in_the_training_variance():
    rng, replication = np.random.default_rng(0), np.arange(30) % 5
    noise = rng.normal(size=(2, 6, 5))
    first, second = (noise - noise.mean(axis=1, keepdims=True)).reshape(2, 30)
    widths = []
    for scale in np.linspace(0, 0.6, 121):
        gap = compute_probe_difference(
            pd.DataFrame({"f1": first + scale * (replication - 2), "replication": replication}),
            pd.DataFrame({"f1": second, "replication": replication}),
            "f1",
            0.975,
        )
        widths.append(gap.high - gap.low)
    assert widths[-1] > 1.5 * widths[0]
    assert np.diff(np.log(widths)).max() < 0.05


@pytest.mark.parametrize(
    ("bias", "variance", "reference_bias", "sem", "verdict"),
    [
        (-0.1, 0, -0.1, 0.001, "bias"),
        (0, -0.1, 0, 0.001, "variance"),
        (-0.1, -0.1, -0.1, 0.001, "both"),
        (-0.015, -0.015, -0.1, 0.001, "none"),  # significant, but below the margin
        (-0.1, 0.15, -0.1, 0.001, "none"),  # a cost, but the group is served better
        (0, 0, -0.3, 0.001, "none"),  # a translation opens no gap under the balanced probe
        (-0.05, 0, -0.3, 0.03, "bias"),  # significant under the reference group's probe
        (-0.03, -0.03, -0.03, 0.03, "underpowered"),  # beyond the margin, but not significant
        (0, 0, 0, 0.03, "underpowered"),
    ],
)
def test_diagnose_group_applies_significance_and_margins(
    bias, variance, reference_bias, sem, verdict
):
    values = [bias + variance, bias, variance, reference_bias]
    rows = pd.DataFrame({"part": ["gap", "bias", "variance", "bias"], "value": values})
    rows = rows.assign(trained_on=["", "", "", "r"], phone="", shared_text=1, shared_durations=1)
    for source in ("group", "reference", "training"):
        rows[[f"{source}_variance", f"{source}_degrees"]] = sem**2 / 3, 19
    diagnosis = diagnose_group(rows, 2, SETTINGS)
    assert diagnosis.verdict == verdict
    assert ((diagnosis.test_speakers_needed or 0) > 20) == (verdict == "underpowered")


def test_get_confidence_level_applies_bonferroni_correction():
    assert (SETTINGS.get_confidence_level(2), SETTINGS.get_confidence_level(6)) == pytest.approx(
        (0.975, 0.995)
    )
