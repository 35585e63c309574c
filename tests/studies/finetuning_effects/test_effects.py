"""Simulated runs with known effects, through the probes, KNN distances and every result table."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from phonoprobe.pipeline.code_hashes import find_import_closure
from phonoprobe.studies.finetuning_effects.effect_settings import VariantMeasurements
from phonoprobe.studies.finetuning_effects.effect_tables import (
    build_finetuning_tables,
    compute_metrics,
)
from phonoprobe.studies.finetuning_effects.error_rates import compute_speaker_errors
from phonoprobe.studies.finetuning_effects.manipulation_checks import (
    build_manipulation_checks,
    get_verified_runs,
)
from phonoprobe.studies.finetuning_effects.manipulation_measures import (
    compute_cohesion,
    compute_speaker_accuracy,
    draw_tokens,
)
from phonoprobe.studies.recognition.error_counts import select_references
from tests.studies.finetuning_effects.simulated_runs import (
    DIAGNOSIS,
    LOSS_LAYERS,
    SETTINGS,
    TRAINING,
    FixedLossLayers,
    create_experiment,
    measure_runs,
)


def test_verdicts_detect_reduced_variance_and_absent_effect(tables):
    verdicts = tables["verdicts"].query("group == 'noise'").set_index(["run", "measure"]).verdict
    assert verdicts["contrastive", "knn_ratio"] == "decrease"
    assert verdicts["contrastive", "f1_gap"] == "increase"
    assert verdicts["det-dat", "knn_ratio"] == "no effect"
    assert set(verdicts["ctc-reseeded"]) == {"noise floor"}
    metrics = compute_metrics(tables)
    assert [metrics[run]["effects"] for run in ("ctc", "det-dat")] == [0, 0]


def test_manipulation_checks_verify_every_method(tables):
    assert get_verified_runs(tables["actions"]) == {"ctc", "det-dat", "contrastive"}
    assert tables["actions"].acted.equals(tables["actions"].intended)
    assert tables["actions"].chance.max() == 1 / 32


def test_manipulation_checks_reject_absent_and_opposite_changes(runs):
    measurements = measure_runs(runs, FixedLossLayers(LOSS_LAYERS | {"adversarial": 0}))
    measurements["contrastive"] = measurements["ctc-reseeded"]
    checks = build_manipulation_checks(measurements, 0.95, SETTINGS.action_margin)
    assert get_verified_runs(checks) == {"ctc"}


@pytest.mark.parametrize("speaker_count", [0, 2])
def test_manipulation_checks_are_empty_with_too_few_speakers(runs, speaker_count):
    measurements = measure_runs(runs, groups=runs["ctc"].design.groups.head(speaker_count))
    assert len(measurements["ctc"].hypotheses) == 32
    assert build_manipulation_checks(measurements, 0.95, SETTINGS.action_margin).empty


def test_layer_changes_match_scipy_t_tests(runs, tables):
    gains = []
    for run in ("contrastive", "ctc"):
        scores = runs[run].probes.speaker_f1.query("layer == 1")
        f1 = scores.pivot(index="speaker", columns="trained_on", values="f1")
        gains.append((f1.noise - f1[""]).filter(like="noise"))
    family = tables["changes"].query("run == 'contrastive' and measure == 'gain'")
    row = family.query("layer == 1 and group == 'noise' and trained_on == 'noise'").iloc[0]
    assert row.change == pytest.approx(gains[0].mean() - gains[1].mean())
    assert row.change_p == pytest.approx(stats.ttest_ind(*gains).pvalue)
    expected = stats.ttest_rel(*gains)
    assert row.paired_p == pytest.approx(expected.pvalue)
    assert (row.paired_low, row.paired_high) == pytest.approx(expected.confidence_interval())
    tested = family.dropna(subset="change_p")
    np.testing.assert_allclose(tested.change_q, stats.false_discovery_control(tested.change_p))


def test_relative_knn_matches_fairness_study(runs, tables):
    before, after = (
        runs[run].results["knn"].set_index(["layer", "group"]).relative
        for run in ("pretrained", "ctc")
    )
    rows = tables["changes"].query("run == 'ctc' and measure == 'knn_relative'")
    actual = rows.set_index(["layer", "group"]).change
    np.testing.assert_allclose(actual, (after - before)[actual.index], atol=1e-6)


def test_draw_tokens_holds_out_other_utterances_or_second_half():
    speakers = {"a1": "a", "a2": "a", "a3": "a", "b1": "b", "c1": "c"}
    rows = [
        (utterance, speaker, start)
        for utterance, speaker in speakers.items()
        for start in range(12 if speaker == "c" else 30)
    ]
    phones = pd.DataFrame(rows, columns=["utterance", "speaker", "start"])
    tokens = draw_tokens(phones, set("abc"), SETTINGS.model_copy(update={"tokens": 20}))
    multiple, single = (tokens[tokens.speaker == speaker] for speaker in "ab")
    assert multiple.test.equals(multiple.utterance == "a2")
    assert len(multiple) == 40
    assert single.start[single.test].min() > single.start[~single.test].max()
    assert set(tokens.speaker[tokens.one_utterance]) == {"b"}


def test_speaker_accuracy_and_cohesion_match_definitions(runs):
    embeddings = runs["ctc"].embeddings
    tokens = draw_tokens(embeddings.phones, ["base-0", "base-1", "noise-0"], SETTINGS)
    x, is_test = embeddings.layer(1, "plain", tokens.index.to_numpy()), tokens.test.to_numpy()
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=1 / SETTINGS.strength))
    probe.fit(x[~is_test], tokens.speaker[~is_test])
    accuracy = compute_speaker_accuracy(embeddings, 1, tokens, SETTINGS.strength).mean()
    assert accuracy == pytest.approx(probe.score(x[is_test], tokens.speaker[is_test]), abs=0.02)

    cosines = cosine_similarity(embeddings.layer(1, "normalised", tokens.index.to_numpy()))
    is_other, phones = (tokens.speaker != "base-0").to_numpy(), tokens.phone.to_numpy()
    expected = np.mean([
        cosines[index, is_other & (phones == phones[index])].mean()
        - cosines[index, is_other & (phones != phones[index])].mean()
        for index in np.flatnonzero(~is_other)
    ])  # fmt: skip
    assert compute_cohesion(embeddings, 1, tokens)["base-0"] == pytest.approx(expected, abs=1e-5)


def test_speaker_errors_normalize_text_and_skip_empty_references():
    texts = ["The CAT, sat.", "go", "up", ""]
    utterances = pd.DataFrame({"utterance": list("1234"), "speaker": list("aabc"), "text": texts})
    hypotheses = utterances[["utterance"]].assign(hypothesis=["the bat sat", "go on", "", "hello"])
    assert compute_speaker_errors(select_references(utterances), hypotheses).to_dict("index") == {
        "a": {"wer": 2 / 4, "cer": 4 / 13},
        "b": {"wer": 1, "cer": 1},
    }
    assert compute_speaker_errors(select_references(utterances.assign(text="")), hypotheses).empty


def test_group_errors_show_gap_in_error_and_f1(tables):
    row = tables["recognition"].query("run == 'ctc' and group == 'noise'").iloc[0]
    assert (row.wer, row.cer) == pytest.approx((0.75 / 2, 0.75 / 8))
    assert row.cer_gap_low > 0 > row.f1_gap_high
    assert np.isnan(row.cer_change)
    assert set(tables["recognition"].query("run != 'ctc'").cer_change) == {0}


def test_build_finetuning_tables_labels_stored_measurements_by_base_encoder(runs, tmp_path):
    measurements = measure_runs(runs, TRAINING)
    for run, variant_tables in measurements.items():
        variant_tables.save(tmp_path / run)
    stored = {run: VariantMeasurements.load(tmp_path / run) for run in measurements}
    experiment = create_experiment(runs, stored)
    tables, metrics = build_finetuning_tables([experiment], DIAGNOSIS, SETTINGS)
    assert set(tables["verdicts"].encoder) == {"org/base"}
    assert set(tables["actions"].layer) == {1}  # the encoder has one block
    assert list(metrics["speech"]["base"]) == list(measurements)


def test_build_finetuning_tables_is_empty_without_experiments():
    assert build_finetuning_tables([], DIAGNOSIS, SETTINGS) == ({}, {})


def test_effect_tables_imports_neither_torch_nor_encoders():
    sources = find_import_closure([build_finetuning_tables.__module__])
    assert "phonoprobe.studies.statistics" in sources
    assert not any(module.startswith("phonoprobe.encoders") for module in sources)
    assert not any(b"import torch" in source for source in sources.values())
