"""The whole fairness study on simulated vectors, compared with the reference implementations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from phonoprobe.config.params import read_default_params
from phonoprobe.studies.claims.speaker_influences import build_speaker_tables
from phonoprobe.studies.fairness import group_probing
from phonoprobe.studies.fairness.diagnosis_rule import PART_COLUMNS, DiagnosisSettings
from phonoprobe.studies.fairness.fairness_tables import FairnessPair, build_fairness_tables
from phonoprobe.studies.fairness.knn import draw_knn_samples
from phonoprobe.studies.fairness.measurement_settings import FairnessProbeSettings, KnnSettings
from phonoprobe.studies.fairness.phone_vectors import concatenate_tokens
from phonoprobe.studies.fairness.speaker_groups import Variable
from phonoprobe.studies.fairness.speaker_splits import select_speakers_by_role
from tests.studies.fairness import reference
from tests.studies.fairness.simulated_study import (
    BEST_LAYER,
    PHONEMES,
    SimulatedStudy,
    create_speakers,
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    speakers = create_speakers(base=16, same=16, shift=16, noise=16)
    return SimulatedStudy(
        speakers, {"fault": Variable(reference="base")}, tmp_path_factory.mktemp("study")
    )


def test_summary_diagnoses_each_injected_effect(study):
    summary = study.results["summary"].set_index("group")
    assert summary.diagnosis.base == "reference"
    assert summary.diagnosis["shift"] == "bias"
    assert summary.diagnosis.noise == "variance"
    assert summary.diagnosis.same in ("none", "underpowered")
    assert set(summary.bias_phonemes["shift"].split()) == set(PHONEMES[:3])
    assert summary.f1_difference_high.noise < 0
    assert (summary.best_layer == BEST_LAYER).all()
    assert summary.knn_relative.mean() == pytest.approx(1)
    assert summary[["macro_f1_low", "macro_f1_high"]].stack().between(0, 1).all()
    assert summary.shared_diagnosis.dropna().equals(summary.diagnosis.drop("base"))
    assert summary.speakers_needed.notna().equals(summary.diagnosis == "underpowered")


def test_part_table_matches_the_summary_at_the_best_layer(study):
    summary = study.results["summary"].set_index("group").drop("base")
    parts = study.results["parts"].query("trained_on == ''")
    assert set(parts.layer) == {0, 1}
    assert set(parts.phone[parts.layer == BEST_LAYER]) == {"", *PHONEMES}
    best = parts[(parts.layer == BEST_LAYER) & (parts.phone == "")]
    lows = best.pivot(index="group", columns="part", values="low")
    for part, column in PART_COLUMNS.items():
        np.testing.assert_allclose(lows[part], summary[f"{column}_low"])
    np.testing.assert_allclose(summary.bias_high, -lows.bias)


@pytest.mark.parametrize("trained_on", ["", "noise"])
def test_probe_groups_matches_sklearn(study, trained_on):
    reader, splits = study.vectors.create_reader(BEST_LAYER), study.design.splits
    strength, expected = study.probes.best_layers.strength.item(), {}
    for _, roles in splits.groupby("replication"):
        speakers = (
            select_speakers_by_role(roles, "single", trained_on)
            if trained_on
            else select_speakers_by_role(roles, "balanced")
        )
        train = concatenate_tokens(reader, speakers)
        model = reference.fit_probe(train.x, train.y, strength)
        for speaker in select_speakers_by_role(roles, "test"):
            expected[speaker] = reference.compute_macro_f1(
                reader(speaker).y, model.predict(reader(speaker).x)
            )
    by_group = pd.Series(expected).groupby(lambda speaker: speaker.split("-")[0]).mean()
    f1 = study.results["f1"]
    actual = f1[(f1.layer == BEST_LAYER) & (f1.trained_on == trained_on)].set_index("group").f1
    assert len(actual) == 4
    np.testing.assert_allclose(actual, by_group[actual.index], atol=0.002)


def test_probe_groups_gives_the_same_scores_in_gpu_batches(study, tmp_path, monkeypatch):
    # Any device name but "cpu" selects the code path of a GPU.
    monkeypatch.setattr(group_probing, "select_solver_device", lambda: "cpu:0")
    settings = read_default_params("fairness", FairnessProbeSettings)
    scores = group_probing.probe_groups(study.vectors, study.design, settings, tmp_path / "probes")
    pd.testing.assert_frame_equal(scores.best_layers, study.probes.best_layers, atol=0.002)
    actual, expected = (
        table.speaker_f1.groupby(["layer", "trained_on"]).f1.mean()
        for table in (scores, study.probes)
    )
    pd.testing.assert_series_equal(actual, expected, atol=0.002)


def test_f1_curves_match_scipy_t_tests(study):
    scores = study.probes.speaker_f1.query("layer == 0")
    wide = scores.pivot(index="speaker", columns="trained_on", values="f1")
    groups = wide.index.str.split("-").str[0]
    f1 = study.results["f1"].query("layer == 0").set_index(["trained_on", "group"])
    for group in ("same", "noise"):
        group_scores = wide[groups == group]
        tests = {
            "gain": (group, group_scores[group] - group_scores[""]),
            "relative": ("", group_scores[""] - wide[""].groupby(groups).mean().mean()),
        }
        for column, (trained_on, values) in tests.items():
            alternative = "greater" if values.mean() > 0 else "less"
            row = f1.loc[trained_on, group]
            assert row[column] == pytest.approx(values.mean())
            p = stats.ttest_1samp(values, 0, alternative=alternative).pvalue
            assert row[f"{column}_p"] == pytest.approx(p)
    tested = study.results["f1"].dropna(subset="gain_p")
    assert len(tested) == 2 * 4 * 4  # layers × training groups × test groups
    np.testing.assert_allclose(tested.gain_q, stats.false_discovery_control(2 * tested.gain_p))


def test_measure_knn_distances_matches_sklearn(study):
    count = study.knn.samples.tokens[0]
    tokens = study.vectors.create_reader(BEST_LAYER)("noise-3").limit_per_phoneme(count)
    actual = study.knn.distances.query("layer == 1 and speaker == 'noise-3' and variable == ''")
    expected = reference.compute_knn_distances(tokens.x, tokens.y, k=3, variance_kept=0.95)
    assert count == 11  # outlier removal could drop one of the twelve
    np.testing.assert_allclose(actual[["knn", "to_mean"]], expected, rtol=1e-4)


def test_phone_vectors_pickle_without_cached_tables(study):
    expected = study.vectors.create_reader(BEST_LAYER)("noise-3")
    pickled = pickle.dumps(study.vectors)
    assert len(pickled) < 2000
    np.testing.assert_array_equal(
        pickle.loads(pickled).create_reader(BEST_LAYER)("noise-3").x, expected.x
    )


def test_gaps_and_correlations_match_their_definitions(study):
    f1, points = study.results["summary"].macro_f1, study.results["phonemes"]
    assert study.results["gaps"].gap.item() == pytest.approx(100 * (1 - f1.min() / f1.max()))
    r = study.results["correlations"].r.item()
    assert r == pytest.approx(np.corrcoef(points.knn, points.f1)[0, 1])
    assert r < 0


def test_separability_exceeds_chance_only_for_shifted_phonemes(study):
    f1 = study.results["separability"].query("layer == 1").set_index("phone").f1
    assert f1[PHONEMES[:3]].min() > f1[PHONEMES[3:]].max()
    assert f1[PHONEMES[3:]].mean() == pytest.approx(0.25, abs=0.05)


def test_summary_gives_reasons_for_groups_that_cannot_be_compared(tmp_path):
    speakers = create_speakers(base=12, shift=12, lone=1, blank=2).assign(country="Peru")
    speakers["dialect"] = speakers.fault.mask(speakers.fault == "blank")
    variables = {"dialect": Variable(), "country": Variable()}
    study = SimulatedStudy(
        speakers, variables, tmp_path, omitted_phonemes=(("shift-1", "T"), ("base-0", "AA"))
    )
    summary = study.results["summary"].set_index("group")
    assert summary.diagnosis.to_dict() == {
        "base": "reference", "shift": "bias", "lone": "underpowered", "Peru": "underpowered",
    }  # fmt: skip
    assert "at least 6 speakers" in summary.reason.lone
    assert summary.speakers_needed.lone == 6
    assert "no other group" in summary.reason.Peru
    assert summary.macro_f1.notna().to_list() == [True, True, False, False]
    reasons = study.design.groups.query("variable == 'dialect'").set_index("speaker").reason
    assert reasons["blank-0"] == "no dialect is given"
    test_speakers = select_speakers_by_role(study.design.splits, "test")
    assert {"shift-1", "base-0"} <= set(test_speakers)
    scored_phonemes = study.probes.phoneme_f1.groupby("speaker").phone.agg(set)
    assert scored_phonemes["shift-1"] == set(PHONEMES) - {"T"}
    assert scored_phonemes["base-0"] == set(PHONEMES) - {"AA"}
    counts = study.results["knn_speakers"]
    assert (counts.speakers - counts.measured).to_list() == [1, 1]


def test_summary_skips_knn_with_too_few_phonemes(tmp_path):
    speakers = create_speakers(base=8, shift=8)
    omitted_phonemes = tuple(
        (speaker, phone) for speaker in speakers.speaker for phone in PHONEMES[5:]
    )
    study = SimulatedStudy(speakers, {"fault": Variable()}, tmp_path, omitted_phonemes)
    row = study.results["summary"].set_index("group").loc["shift"]
    assert row.diagnosis == "bias"
    assert np.isnan([row.knn_relative, row.knn_ratio]).all()


def test_build_fairness_tables_accepts_saved_pairs_with_and_without_groups(study, tmp_path):
    small_study = SimulatedStudy(create_speakers(a=1, b=2), {"fault": Variable()}, tmp_path)
    pairs = []
    for corpus, source in {"large": study, "small": small_study}.items():
        table_sets = []
        for name in ("design", "probes", "knn"):
            table_set = getattr(source, name)
            table_set.save(tmp_path / corpus / name)
            table_sets.append(type(table_set).load(tmp_path / corpus / name))
        pairs.append(FairnessPair(corpus, "key", "org/label", *table_sets))
    settings = read_default_params("diagnosis", DiagnosisSettings)
    tables, metrics = build_fairness_tables(pairs, settings)
    assert tables["summary"].corpus.to_list() == ["large"] * 4 + ["small"] * 2
    assert set(tables["summary"].encoder) == {"org/label"}
    assert tables["summary"].diagnosis.head(4).equals(study.results["summary"].diagnosis)
    assert (set(tables["f1"].corpus), set(tables["left_out"].corpus)) == ({"large"}, {"small"})
    assert list(metrics) == ["large"]
    assert metrics["large"]["key"]["fault"]["findings"] == 2
    empty_summary = build_fairness_tables([], settings)[0]["summary"]
    assert empty_summary.empty
    assert list(empty_summary.columns) == list(tables["summary"].columns)


def test_summary_is_underpowered_without_comparable_groups(tmp_path):
    summary = SimulatedStudy(create_speakers(a=1, b=2), {"fault": Variable()}, tmp_path).results[
        "summary"
    ]
    assert summary.diagnosis.to_list() == ["underpowered"] * 2


def test_speaker_tables_match_the_summary(study):
    pair = FairnessPair("c", "e", "e", study.design, study.probes, study.knn)
    tables, summary = build_speaker_tables([pair]), study.results["summary"].set_index("group")
    scores = tables["speaker_scores"]
    gains = scores.groupby("group").gain.mean()
    np.testing.assert_allclose(gains[summary.index], summary.in_domain_gain)
    assert scores.half_knn.corr(scores.half_f1) < -0.4
    parts = study.probes.parts.query("trained_on == '' and phone == '' and layer == @BEST_LAYER")
    for row in parts.itertuples():
        influences = tables["part_influences"].query("group == @row.group")[row.part]
        assert (influences**2).sum() == pytest.approx(row.group_variance + row.reference_variance)


def test_half_knn_and_half_f1_share_no_tokens(study):
    settings = read_default_params("knn", KnnSettings)
    sample = draw_knn_samples(study.vectors, study.design, None, settings)[0]
    reader = study.vectors.create_reader(BEST_LAYER)
    for speaker in sample.coverage.speakers:
        knn_rows = sample.create_reader(reader)(speaker).select_half(0).rows
        assert len(knn_rows)
        assert set(knn_rows).isdisjoint(reader(speaker).select_half(1).rows)
