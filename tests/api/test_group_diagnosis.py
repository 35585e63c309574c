import io

import numpy as np
import pandas as pd
import pytest

from phonoprobe.api.group_diagnosis import compute_knn_distances, diagnose_groups
from phonoprobe.errors import UserError
from phonoprobe.studies.fairness.group_summary import SUMMARY_COLUMNS
from phonoprobe.studies.fairness.speaker_groups import Variable
from tests.studies.fairness import reference
from tests.studies.fairness.simulated_study import BEST_LAYER, SimulatedStudy, create_speakers


@pytest.fixture(autouse=True)
def single_worker(monkeypatch, tmp_path):
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    speakers, variables = create_speakers(base=10, shift=12), {"fault": Variable()}
    return SimulatedStudy(speakers, variables, tmp_path_factory.mktemp("study"))


@pytest.fixture
def tokens(study):
    return study.vectors.store.phones.merge(study.speakers)


@pytest.fixture
def array(study):
    return study.vectors.store.layer(BEST_LAYER, "normalised")


def test_compute_knn_distances_matches_sklearn_in_any_row_order():
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(["IY", "AA", "T"], [9, 20, 6]))
    vectors = rng.normal(size=(len(labels), 12))
    actual = compute_knn_distances(vectors, list(labels), k=2)
    assert list(actual.index) == ["AA", "IY", "T"]
    expected = reference.compute_knn_distances(vectors, labels, 2, 0.95)[:, 0]
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    order = rng.permutation(len(labels))
    assert compute_knn_distances(vectors[order], pd.Series(labels)[order], k=2).equals(actual)


def test_compute_knn_distances_indexes_layers_and_skips_rare_labels():
    vectors, labels = np.random.default_rng(0).normal(size=(2, 11, 5)), [7] * 8 + [1] * 3
    distances = compute_knn_distances(vectors, labels)
    assert distances.isna().to_dict() == {(0, 1): True, (0, 7): False, (1, 1): True, (1, 7): False}
    assert distances[1, 7] == pytest.approx(compute_knn_distances(vectors[1], labels)[7], rel=1e-4)


def test_compute_knn_distances_reads_embeddings(study, tokens, array):
    actual = compute_knn_distances(study.vectors.store, tokens.phone)[BEST_LAYER]
    np.testing.assert_allclose(actual, compute_knn_distances(array, tokens.phone), rtol=1e-4)


@pytest.mark.parametrize(
    ("labels", "k", "message"),
    [
        (list("aaaa"), 0, "k must be"),
        (list("aaaa"), 1.5, "k must be"),
        (list("aaa"), 1, "labels has 3 rows, but vectors has 4"),
        (["a", "a", "a", None], 1, "missing values"),
        ("aaaa", 1, "one-dimensional"),
        (list("aabb"), 2, r"more than k \(2\)"),
    ],
)
def test_compute_knn_distances_rejects_invalid_arguments(labels, k, message):
    with pytest.raises(UserError, match=message):
        compute_knn_distances(np.eye(4), labels, k)


def test_diagnose_groups_on_embeddings_matches_the_stages(study, tokens, tmp_path):
    summary = diagnose_groups(study.vectors.store, tokens, "fault").summary
    assert list(summary.columns) == ["corpus", "encoder", *SUMMARY_COLUMNS]
    assert set(summary.encoder) == {"simulated"}
    assert summary.filter(like="words_lost").isna().all(axis=None)
    columns = [column for column in SUMMARY_COLUMNS if not column.startswith("words_lost")]
    pd.testing.assert_frame_equal(summary[columns], study.results["summary"][columns])
    assert not list(tmp_path.iterdir())


def test_diagnose_groups_ignores_row_order_and_plots(tokens, array):
    tokens = tokens[["speaker", "phone", "fault"]]
    diagnosis = diagnose_groups(array, tokens, "fault", reference="base")
    summary = diagnosis.summary
    assert summary[["group", "diagnosis"]].to_numpy().tolist() == [
        ["base", "reference"],
        ["shift", "bias"],
    ]
    assert summary.knn_ratio.notna().to_list() == [False, True]
    assert summary.filter(regex="^(shared|duration)_").isna().all(axis=None)
    order = np.random.default_rng(0).permutation(len(tokens))
    shuffled = diagnose_groups(array[order], tokens.iloc[order], "fault", reference="base")
    pd.testing.assert_frame_equal(shuffled.summary, summary, check_exact=True)
    svg = io.StringIO()
    diagnosis.plot().savefig(svg, format="svg")
    assert "Within speakers</text>" in svg.getvalue()


def test_diagnose_groups_reports_undersized_groups(tokens, array):
    codes = tokens.speaker.factorize()[0]
    tokens = tokens.assign(speaker=codes, group=codes % 5)
    diagnosis = diagnose_groups(array, tokens, "group", reference=0)
    assert diagnosis.summary.group.to_list() == ["0", "1", "2", "3", "4"]
    assert set(diagnosis.summary.diagnosis) == {"underpowered"}
    with pytest.raises(UserError, match="No groups were compared"):
        diagnosis.plot()


@pytest.mark.parametrize(
    ("transform", "arguments", "message"),
    [
        (dict, {}, "must be a DataFrame"),
        (lambda table: table.drop(columns="phone"), {}, r"lacks the columns \['phone'\]"),
        (lambda table: table.head(3), {}, "tokens has 3 rows"),
        (lambda table: table.assign(speaker=None), {}, "a speaker and a phone in every row"),
        (lambda table: table.assign(phone="AA"), {}, "two distinct phones"),
        (lambda table: table.assign(fault=table.phone), {}, "'base-0' has more than one fault"),
        (lambda table: table.assign(start="early"), {}, "must be numeric"),
        (lambda table: table[::-1], {}, "in the same order"),
        (pd.DataFrame, {"by": "speaker"}, "by must name"),
        (pd.DataFrame, {"by": ["fault"]}, "by must name"),
        (pd.DataFrame, {"reference": "bass"}, r"'bass' is not .*\['base', 'shift'\]"),
    ],
)
def test_diagnose_groups_rejects_invalid_arguments(study, tokens, transform, arguments, message):
    with pytest.raises(UserError, match=message):
        diagnose_groups(study.vectors.store, transform(tokens), **{"by": "fault", **arguments})
