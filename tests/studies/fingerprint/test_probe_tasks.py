import numpy as np
import pandas as pd
import pytest

from phonoprobe.corpora.labels import RelabelRule
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.errors import UserError
from phonoprobe.studies.fingerprint.encoder_probing import select_evenly_spaced_layers
from phonoprobe.studies.fingerprint.probe_targets import build_corpus_targets
from tests.studies.fingerprint.synthetic_embeddings import PROBE_SETTINGS, SyntheticCorpus

HOLDOUT_SETTINGS = PROBE_SETTINGS.model_copy(update={"split": "80/10/10"})


def get_skip_reasons(corpus, settings=PROBE_SETTINGS):
    task_table = corpus.plan_tasks(settings)[1]
    assert len(task_table) == 28
    return task_table[task_table.reason != ""].set_index("target").reason.to_dict()


@pytest.mark.parametrize("speakers", [6, 8, 13, 24])
@pytest.mark.parametrize("folds", [2, 3, 10])
def test_plan_probe_tasks_tests_each_speaker_once_in_disjoint_folds(speakers, folds):
    tasks, _ = SyntheticCorpus(speakers).plan_tasks(
        PROBE_SETTINGS.model_copy(update={"folds": folds})
    )
    assert len(tasks) >= 3
    for task in tasks:
        for fold in task.folds:
            speaker_sets = [set(task.speakers[rows]) for rows in fold]
            assert all(speaker_sets) and sum(map(len, speaker_sets)) == len(set(task.speakers))
            assert not task.class_count or len(set(task.y[fold[0]])) == task.class_count
        test_rows = np.concatenate([test for *_, test in task.folds])
        assert sorted(test_rows) == list(range(len(task.rows)))


def test_plan_probe_tasks_supports_80_10_10_split():
    for task in SyntheticCorpus(60).plan_tasks(HOLDOUT_SETTINGS)[0]:
        ((train, validation, test),) = task.folds
        assert [len(set(task.speakers[rows])) for rows in (train, validation, test)] == [48, 6, 6]
    assert "cross-validation" in get_skip_reasons(SyntheticCorpus(12), HOLDOUT_SETTINGS)["phoneme"]


def test_plan_probe_tasks_weights_utterances_equally():
    corpus = SyntheticCorpus()
    tasks, _ = corpus.plan_tasks(PROBE_SETTINGS.model_copy(update={"frames": 300}))
    task = next(task for task in tasks if task.targets == ["gender"])
    utterances = corpus.index.frames.utterance.to_numpy()[task.rows]
    assert len(task.rows) == 300
    np.testing.assert_allclose(pd.Series(task.weights).groupby(utterances).sum(), 1)


def test_plan_probe_tasks_skips_missing_or_single_class_labels():
    corpus = SyntheticCorpus()
    corpus.labels = corpus.labels.assign(accent="mandarin").drop(columns="gender")
    skipped = get_skip_reasons(corpus)
    assert set(skipped) == {"gender", "accent"}
    assert "no gender column" in skipped["gender"]
    assert "mandarin 24" in skipped["accent"]


def test_plan_probe_tasks_skips_all_targets_with_too_few_speakers():
    skipped = get_skip_reasons(SyntheticCorpus(4))
    assert len(skipped) == 28
    assert "6 speakers" in skipped["phoneme"]


def test_plan_probe_tasks_isolates_missing_and_constant_columns():
    corpus = SyntheticCorpus()
    corpus.acoustics.loc[:9, "f0_min"] = np.nan
    corpus.acoustics["f1_max"] = 500.0
    corpus.acoustics["f2_max"] = np.nan
    rows = corpus.plan_tasks()[1].set_index("target").rows
    assert (rows["f0_min"], rows["f0_max"]) == (86, 96)
    assert set(get_skip_reasons(corpus)) == {"f1_max", "f2_max"}


def test_build_corpus_targets_normalizes_accent_spelling():
    speakers = pd.DataFrame({"speaker": list("abc"), "L1": ["KOREAN", "Dutch", None]})
    manifest = Manifest(SyntheticCorpus().utterances, speakers)
    accents = build_corpus_targets(manifest, {}, ["korean"]).speakers.accent
    assert accents.dropna().to_dict() == {"a": "korean"}
    assert build_corpus_targets(manifest, {}, []).speakers.accent.count() == 2


def test_build_corpus_targets_infers_type_and_level_of_user_columns():
    speakers = pd.DataFrame(
        {
            "speaker": list("abcd"),
            "age": ["9", "30,5", "61", "NA"],
            "smoker": ["0", "1", "1", None],
            "region": ["north", "south", "coast", "coast"],
            "phoneme": list("wxyz"),
        }
    )
    utterances = pd.DataFrame({"utterance": list("uvw"), "speaker": "a", "snr": ["3", "8", "20"]})
    rules = {
        "age": RelabelRule(bins={"child": 0, "adult": 17}),
        "region": RelabelRule(merge={"inland": ["north", "south"]}),
    }
    names = ["Age", "age", "smoker", "region", "snr", "phoneme"]
    targets = build_corpus_targets(Manifest(utterances, speakers), rules, [], names)
    assert [(t.feature, t.source, t.is_categorical) for t in targets.targets[5:]] == [
        ("age", "speakers", False),
        ("smoker", "speakers", True),
        ("region", "speakers", True),
        ("snr", "utterances", False),
        ("phoneme (column)", "speakers", True),
    ]
    np.testing.assert_array_equal(targets.speakers.age, [9, 30.5, 61, np.nan])
    assert targets.speakers.smoker.count() == 3
    assert targets.speakers.region.tolist() == ["inland", "inland", "coast", "coast"]


@pytest.mark.parametrize("name", ["height", "speaker"])
def test_build_corpus_targets_rejects_unknown_column(name):
    with pytest.raises(UserError, match=f"Cannot probe '{name}'.*gender, accent"):
        build_corpus_targets(SyntheticCorpus().build_manifest(), {}, [], [name])


def test_select_evenly_spaced_layers_returns_range_midpoints():
    assert select_evenly_spaced_layers(25, 3) == {4, 12, 20}
    assert (
        select_evenly_spaced_layers(5, 9) == select_evenly_spaced_layers(5, None) == set(range(5))
    )
    assert select_evenly_spaced_layers(5, 0) == set()
