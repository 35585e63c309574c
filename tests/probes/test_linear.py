"""The linear probes against scikit-learn, and the speaker splits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from phonoprobe.probes.linear import TrainingSet
from phonoprobe.probes.logistic import fit_logistic, fit_logistic_batch, tune_logistic_batch
from phonoprobe.probes.ridge import fit_ridge_path
from phonoprobe.probes.speaker_folds import interleave_strata, split_stratified_folds
from tests.studies.fairness import reference

BATCHING_DEVICE = "cpu:0"  # any name but "cpu" selects the batches of a GPU


def generate_data(row_count, width, class_count):
    """Return correlated channels on very different scales, one of them constant, and labels."""
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    x = rng.normal(size=(class_count, width))[y] / 3 + rng.normal(size=(row_count, width))
    x = (x + 2 * rng.normal(size=(row_count, 1))) * np.logspace(-2, 3, width) + 5
    x[:, 1] = 7.3
    return x.astype(np.float32), y


def compute_probability_error(probe, reference_model, x):
    actual = softmax(probe.compute_outputs(x), axis=1)
    return np.abs(actual - reference_model.predict_proba(x)).mean()


@pytest.mark.parametrize(("row_count", "class_count"), [(600, 8), (30, 4), (300, 2)])
@pytest.mark.parametrize("l2_penalty", [1, 300])
def test_fit_logistic_matches_scikit_learn(row_count, class_count, l2_penalty):
    x, y = generate_data(row_count + 200, 50, class_count)
    train = x[:row_count], y[:row_count]
    actual = fit_logistic(*train, class_count, l2_penalty)
    expected = reference.fit_probe(*train, l2_penalty / 2 if class_count == 2 else l2_penalty)
    assert compute_probability_error(actual, expected, x[row_count:]) < 0.003


def test_fit_logistic_never_predicts_absent_class():
    x, y = generate_data(200, 10, 3)
    assert set(fit_logistic(x, 2 * y, 6, 1).predict_classes(x)) == {0, 2, 4}


@pytest.mark.parametrize(("row_count", "class_count"), [(100, 12), (400, 8)])
def test_tune_logistic_selects_best_validation_penalty(row_count, class_count):
    x, y = generate_data(row_count + 300, 60, class_count)
    train, l2_penalties = (x[:row_count], y[:row_count]), [0.1, 1, 10, 100, 1000]
    validation_indices = np.arange(row_count, len(y)), y[row_count:]
    models = [reference.fit_probe(*train, l2_penalty) for l2_penalty in l2_penalties]
    expected = [model.predict_log_proba(x)[validation_indices].sum() for model in models]

    def score_probe(probe):
        return log_softmax(probe.compute_outputs(x), axis=1)[validation_indices].sum()

    sets = [TrainingSet([train[0]], train[1])]
    [(probe, l2_penalty, score)] = tune_logistic_batch(
        sets, [score_probe], class_count, l2_penalties
    )
    assert l2_penalty == l2_penalties[np.argmax(expected)]
    assert min(l2_penalties) < l2_penalty < max(l2_penalties)
    assert score == score_probe(probe) == pytest.approx(max(expected), rel=0.005)


def generate_training_sets(width):
    """Return rows, and three sets of unequal size that share a block. One lacks class 0."""
    x, y = generate_data(900, width, 5)
    masks = np.arange(900) < 100, np.arange(900) >= 500, (np.arange(900) // 300 == 1) & (y > 0)
    blocks, labels = [x[mask] for mask in masks], [y[mask] for mask in masks]
    return x, [
        TrainingSet([blocks[i] for i in indices], np.concatenate([labels[i] for i in indices]))
        for indices in ([0], [0, 1], [2])
    ]


def assert_same_probabilities(actual, expected, x):
    difference = softmax(actual.compute_outputs(x), 1) - softmax(expected.compute_outputs(x), 1)
    assert np.abs(difference).mean() < 0.002


@pytest.mark.parametrize("width", [20, 300])  # float32, and bfloat16 where it is native
def test_fit_logistic_batch_is_independent_of_batching_and_start(width):
    x, sets = generate_training_sets(width)
    expected = fit_logistic_batch(sets, 5, 30)
    model = reference.fit_probe(np.concatenate(sets[1].blocks), sets[1].y, 30)
    assert compute_probability_error(expected[1], model, x) < 0.003
    warm_sets = [s._replace(similar_probes=expected[1:]) for s in sets]
    for actual in (
        fit_logistic_batch(sets, 5, 30, BATCHING_DEVICE),
        fit_logistic_batch(warm_sets, 5, 30, BATCHING_DEVICE),
        fit_logistic_batch(warm_sets, 5, 30),
    ):
        for probes in zip(actual, expected, strict=True):
            assert_same_probabilities(*probes, x)
        assert 0 not in actual[2].predict_classes(x)


def test_tune_logistic_batch_selects_a_penalty_per_set():
    x, sets = generate_training_sets(20)
    targets = [fit_logistic_batch([s], 5, p)[0] for s, p in zip(sets, (1000, 1, 100), strict=True)]
    scorers = [lambda p, t=target: -np.abs(p.weights - t.weights).sum() for target in targets]
    results = tune_logistic_batch(sets, scorers, 5, [1, 10, 100, 1000], device=BATCHING_DEVICE)
    assert [result.l2_penalty for result in results] == [1000, 1, 100]
    for result, target in zip(results, targets, strict=True):
        assert_same_probabilities(result.probe, target, x)


@pytest.mark.parametrize("width", [1, 5])
def test_probes_predict_base_rates_for_constant_input(width):
    x, y = np.full((40, width), 7, np.float32), np.arange(40) // 30
    probabilities = softmax(fit_logistic(x, y, 2, 1).compute_outputs(x), axis=1)
    np.testing.assert_allclose(probabilities, np.tile([0.75, 0.25], (40, 1)), atol=1e-4)
    np.testing.assert_allclose(fit_ridge_path(x, y[:, None], [1])[0].compute_outputs(x), 0.25)


def test_fit_logistic_accepts_single_class_and_single_row_classes():
    x, _ = generate_data(4, 30, 2)
    assert set(fit_logistic(x, np.full(4, 2), 3, 1).predict_classes(x)) == {2}
    assert list(fit_logistic(x, np.arange(4), 4, 0.01).predict_classes(x)) == [0, 1, 2, 3]


def test_fit_logistic_converges_with_weak_penalty_on_separated_classes():
    rng = np.random.default_rng(0)
    for _ in range(5):
        y = np.minimum(rng.geometric(0.4, 3000), 6) - 1
        x = (rng.normal(0, 6, (6, 2))[y] + rng.standard_t(3, (3000, 2))).astype(np.float32)
        actual, expected = fit_logistic(x, y, 6, 0.001), reference.fit_probe(x, y, 0.001)
        assert compute_probability_error(actual, expected, x) < 0.001


def test_probes_accept_duplicate_channels():
    x, y = generate_data(900, 6, 4)
    x = x[:, 2:].repeat(50, axis=1)
    actual, expected = (
        fit_logistic(x[:600], y[:600], 4, 1),
        reference.fit_probe(x[:600], y[:600], 1),
    )
    assert compute_probability_error(actual, expected, x) < 0.003
    expected = make_pipeline(StandardScaler(), Ridge(0.1)).fit(x.astype(float), y).predict(x)
    actual = fit_ridge_path(x, y[:, None].astype(np.float32), [0.1])[0].compute_outputs(x)
    np.testing.assert_allclose(actual[:, 0], expected, atol=0.01)


def test_fit_ridge_path_accepts_a_gram_matrix_that_rounding_makes_indefinite():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 100))).astype(np.float32)
    [probe] = fit_ridge_path(x, x[:, :1], [1e-4])
    np.testing.assert_allclose(probe.compute_outputs(x), x[:, :1], atol=0.01)


@pytest.mark.parametrize(("row_count", "width"), [(2, 40), (20, 40), (300, 40), (300, 2)])
def test_fit_ridge_path_matches_scikit_learn(row_count, width):
    x, y = generate_data(row_count + 50, width, 5)
    x_train, x_test = x[:row_count], x[row_count:]
    targets, l2_penalties = np.c_[y, y**2].astype(np.float32)[:row_count], [1, 100]
    probes = fit_ridge_path(x_train, targets, l2_penalties)
    for l2_penalty, probe in zip(l2_penalties, probes, strict=True):
        model = make_pipeline(StandardScaler(), Ridge(l2_penalty))
        expected = model.fit(x_train.astype(float), targets).predict(x_test)
        np.testing.assert_allclose(probe.compute_outputs(x_test), expected, atol=0.01)


@given(st.dictionaries(st.text(max_size=3), st.integers(0, 3)), st.integers(2, 6))
def test_split_stratified_folds_partitions_speakers_evenly(strata, fold_count):
    folds = split_stratified_folds(strata, fold_count, np.random.default_rng(0))
    assert sorted(speaker for fold in folds for speaker in fold) == sorted(strata)
    for stratum in set(strata.values()):
        assert np.ptp([sum(strata[speaker] == stratum for speaker in fold) for fold in folds]) <= 1


def test_interleave_strata_alternates_until_a_stratum_is_exhausted():
    strata = dict(zip("abcdef", "xxxxyy", strict=True))
    speakers = interleave_strata(strata, np.random.default_rng(0))
    assert sorted(speakers) == sorted(strata)
    assert "".join(strata[speaker] for speaker in speakers) in ("xyxyxx", "yxyxxx")
