import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.preprocessing import StandardScaler

from phonoprobe.probes.linear import fit_pca_projection
from phonoprobe.studies.fingerprint.layer_curves import (
    compute_bootstrap_curves,
    draw_speaker_weights,
    measure_curve,
    summarize_measures,
)
from phonoprobe.studies.fingerprint.probe_tasks import ProbeTask
from phonoprobe.studies.fingerprint.task_scoring import compute_speaker_sums, score_task
from tests.studies.fingerprint.synthetic_embeddings import (
    PEAK_LAYERS,
    PROBE_SETTINGS,
    SyntheticCorpus,
)


def compute_score(x, task, probe):
    sums = score_task(x, task, probe, PROBE_SETTINGS).assign(layer=0)
    curves = compute_bootstrap_curves(sums, draw_speaker_weights(sums.speaker, "synthetic", 1, 0))
    return curves.scores[task.targets[0]][0, 0]


def get_task(corpus, target):
    return next(task for task in corpus.plan_tasks()[0] if target in task.targets)


@pytest.mark.parametrize("target", ["phoneme", "duration"])
def test_adam_probe_matches_convex_probe(tmp_path, target):
    corpus = SyntheticCorpus(60)
    task = get_task(corpus, target)
    x = corpus.write_embeddings(tmp_path).layer(PEAK_LAYERS[target], task.view, task.rows)
    x[:, -1] = 7  # a constant channel
    convex = compute_score(x, task, "convex")
    assert convex > 0.7
    assert compute_score(x, task, "adam") == pytest.approx(convex, abs=0.03)


def test_mlp_probe_decodes_nonlinear_target():
    task = get_task(SyntheticCorpus(), "gender")
    x = np.random.default_rng(0).choice(np.float32([-1, 1]), (len(task.y), 2))
    x[:, 1] = x[:, 0] * (2 * task.y - 1)
    assert compute_score(x, task, "convex") < 0.8
    assert compute_score(x, task, "mlp") == 1


def test_pca_probe_misses_signal_outside_its_components():
    task, rng = get_task(SyntheticCorpus(), "gender"), np.random.default_rng(0)
    high_variance = np.repeat(rng.normal(size=(len(task.y), 2)), 10, axis=1)
    x = np.c_[high_variance, task.y].astype(np.float32)
    assert compute_score(x, task, "pca-2") < 0.6
    assert compute_score(x, task, "pca-5") == 1


def test_fit_pca_projection_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6)) * [9, 7, 5, 3, 2, 1] @ rng.normal(size=(6, 80))
    x = (x + rng.normal(size=x.shape)).astype(np.float32)
    expected = PCA(3).fit_transform(StandardScaler().fit_transform(x))
    np.testing.assert_allclose(np.abs(fit_pca_projection(x, 3)(x)), np.abs(expected), atol=0.01)


def test_bootstrap_curves_match_weighted_r2():
    task = get_task(SyntheticCorpus(), "duration")
    predicted = np.empty_like(task.y)
    for train, _, test in task.folds:
        predicted[test] = task.y[train].mean()
    sums = score_task(task.y, task, "majority", PROBE_SETTINGS).assign(layer=0)
    weights = draw_speaker_weights(sums.speaker, "synthetic", 5, 0)
    expected = [
        r2_score(task.y, predicted, sample_weight=draw[task.speakers])
        for _, draw in weights.iterrows()
    ]
    np.testing.assert_allclose(
        compute_bootstrap_curves(sums, weights).scores["duration"][:, 0], expected, atol=1e-6
    )


def summarize_curve(curve):
    return pd.Series(summarize_measures(measure_curve(np.tile(curve, (9, 1)), np.zeros(9))))


def test_measure_curve_matches_reference_values():
    row = summarize_curve([-0.2, 0.2, 0.8, 0.6, 0.4])
    fractions = np.array([0.1, 0.4, 0.3, 0.2])
    assert row[["position", "strength", "width", "informative"]].tolist() == [0.5, 0.8, 0.4, 1]
    assert row.entropy == pytest.approx(-fractions @ np.log(fractions))
    assert row.centre == pytest.approx((0.4 * 0.25 + 1 * 0.5 + 0.8 * 0.75 + 0.6 * 1) / 2.8)


def test_measure_curve_interval_spans_plateau():
    row = summarize_curve([0.5, 1, 1, 1, 0.5])
    assert row[["position", "position_low", "position_high"]].tolist() == [0.25, 0.25, 0.75]
    assert summarize_curve([1.0] * 5).centre == pytest.approx(0.5)


def test_measure_curve_marks_negative_curve_uninformative():
    row = summarize_curve([-0.3, -0.1, -0.2])
    assert row[["width", "entropy"]].isna().all()
    assert row.informative == 0


def test_position_interval_covers_true_peak():
    task, rng = get_task(SyntheticCorpus(), "gender"), np.random.default_rng(0)
    settings = PROBE_SETTINGS.model_copy(update={"logistic_strengths": [10]})
    speaker_codes = pd.factorize(task.speakers)[0]
    exact_count = covered_count = 0
    for _ in range(30):
        layers = []
        for layer, gain in enumerate([1.2, 1.4, 1.6, 1.4, 1.2]):
            x = (
                rng.normal(size=(len(speaker_codes), 4))
                + rng.normal(0, 0.5, (24, 4))[speaker_codes]
            )
            x[:, 0] += gain * task.y
            sums = score_task(x.astype(np.float32), task, "convex", settings)
            layers.append(sums.assign(layer=layer))
        weights = draw_speaker_weights(sums.speaker, "synthetic", 500, 0)
        curve = compute_bootstrap_curves(pd.concat(layers), weights).scores["gender"]
        row = summarize_measures(measure_curve(curve, np.full(len(curve), 0.5)))
        exact_count += row["position"] == 0.5
        covered_count += row["position_low"] <= 0.5 <= row["position_high"]
    assert exact_count < 24
    assert covered_count >= 27


def is_informative(rng, signal, use_balanced_test=True):
    """Test simulated predictions for 4 unequal classes, correct with probability >= `signal`."""
    speakers = np.repeat(np.arange(100), 30)
    y = np.repeat([0, 1, 2, 3], [55, 15, 15, 15])[speakers]
    rows = np.arange(len(y))
    guesses = np.where(rng.random(len(y)) < 0.3, rng.integers(4, size=100)[speakers], rows % 4)
    predictions = np.eye(4)[np.where(rng.random(len(y)) < signal, y, guesses)]
    task = ProbeTask(["accent"], "frame", rows, speakers, np.ones(len(y)), y, 4, [(rows,)])
    sums = compute_speaker_sums(predictions, task).assign(layer=0)
    # The corpus also has speakers without this target.
    weights = draw_speaker_weights(pd.Series(range(150)), "synthetic", 200, 0)
    curves = compute_bootstrap_curves(sums, weights)
    margins = curves.balanced_margins["accent"]
    assert margins[0, 0] == pytest.approx(balanced_accuracy_score(y, predictions.argmax(1)) - 0.25)
    margins = margins if use_balanced_test else None
    return measure_curve(curves.scores["accent"], np.full(201, 0.55), margins)["informative"][0]


def test_chance_test_detects_signal_below_majority_accuracy():
    assert is_informative(np.random.default_rng(0), 0.15)
    assert not is_informative(np.random.default_rng(0), 0.15, use_balanced_test=False)


def test_chance_test_controls_false_positive_rate():
    rng = np.random.default_rng(0)
    assert sum(is_informative(rng, 0) for _ in range(60)) <= 4
