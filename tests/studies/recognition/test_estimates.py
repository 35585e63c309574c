import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

from phonoprobe.errors import UserError
from phonoprobe.studies.recognition.error_counts import compute_speaker_rates
from phonoprobe.studies.recognition.geometry_correlations import correlate_within_groups
from phonoprobe.studies.recognition.group_members import add_intersection_columns, select_members
from phonoprobe.studies.recognition.group_rates import estimate_gap
from phonoprobe.studies.recognition.poisson_regression import (
    build_adjusted_ratios,
    fit_poisson_model,
)
from phonoprobe.studies.recognition.system_comparison import compare_systems, find_regressions
from tests.studies.recognition.simulated_errors import (
    SETTINGS,
    create_groups,
    draw_counts,
    draw_true_rates,
    simulate_comparison,
    simulate_null_audit,
)


def test_estimate_gap_is_the_wider_of_welch_and_student():
    narrow, wide = pd.Series([0.1, 0.12, 0.11, 0.13]), pd.Series(np.linspace(0, 0.6, 20))
    for first, second, equal_var in (
        (narrow, wide, True),
        (wide[::5], pd.concat([narrow] * 5), False),
    ):
        expected = stats.ttest_ind(first, second, equal_var=equal_var).confidence_interval(0.9)
        assert estimate_gap(first, second, 0.9)[1:] == pytest.approx(tuple(expected))


def test_one_hallucination_hides_neither_a_gap_nor_a_regression():
    rng, groups = np.random.default_rng(0), create_groups(16, 16)
    old = draw_counts(rng, groups.speaker, np.full(32, 0.05))
    new = draw_counts(rng, groups.speaker, np.r_[[0.05] * 16, [0.15] * 15, 4])
    rates = new.errors / new.words
    assert stats.ttest_ind(rates[16:], rates[:16]).pvalue > 0.05
    gap = estimate_gap(rates[16:], rates[:16], 0.95)
    assert 0.05 < gap.low < 0.1 < gap.value < gap.high
    assert gap.value == pytest.approx(rates[16:].mean() - rates[:16].mean())
    comparison = compare_systems({"old": old, "new": new}, groups, "old", SETTINGS)[0]
    assert list(find_regressions(comparison, 2).group) == ["g1"]
    assert (
        compare_systems({"old": old, "new": new}, groups, "new", SETTINGS)[0].verdict[1] == "better"
    )


def test_null_audits_rarely_report_a_gap():
    rng, groups = np.random.default_rng(0), create_groups(24, 16, 16)
    reported = np.array([simulate_null_audit(rng, groups, 0.7) for _ in range(20)])
    assert (reported.sum(axis=0) <= 2).all()


def test_poisson_model_maximizes_the_numerically_integrated_likelihood():
    rng = np.random.default_rng(0)
    design, words = np.column_stack([np.ones(30), np.arange(30) % 2]), rng.integers(5, 300, 30)
    errors = rng.poisson(words * np.exp(design @ [-2, 0.7] + rng.normal(0, 0.6, 30)))
    grid = np.linspace(-8, 8, 801)

    def compute_loss(parameters):
        means = (words * np.exp(design @ parameters[:2]))[:, None] * np.exp(parameters[2] * grid)
        densities = stats.poisson.pmf(errors[:, None], means) * stats.norm.pdf(grid)
        return -np.log(integrate.trapezoid(densities, grid)).sum()

    fit = fit_poisson_model(design, errors.astype(float), words.astype(float))
    expected = optimize.minimize(compute_loss, [-2, 0.7, 0.6]).x
    assert fit.coefficients == pytest.approx(expected[:2], abs=1e-3)
    assert fit.speaker_std == pytest.approx(abs(expected[2]), abs=1e-3)


def compute_adjusted_ratios(is_older, multipliers):
    rng, accents = np.random.default_rng(1), create_groups(100, 100)
    ages = accents.assign(
        variable="age", group=np.where(is_older, "older", "adult"), reference="adult"
    )
    groups = pd.concat([accents, ages])
    counts = draw_counts(rng, accents.speaker, draw_true_rates(rng, 200, 0.3) * multipliers)
    members = select_members(groups, accents.speaker, 6)
    return build_adjusted_ratios(compute_speaker_rates(counts), members, groups, 0.95, 6).set_index(
        "group"
    )


def test_adjusted_ratio_attributes_a_confounded_gap_to_its_cause():
    is_older = np.r_[np.arange(100) < 20, np.arange(100) < 80]
    ratios = compute_adjusted_ratios(is_older, np.where(is_older, 2, 1))
    assert ratios.adjusted_ratio_low.g1 < 1 < ratios.adjusted_ratio_high.g1 < 1.25
    assert 1.6 < ratios.adjusted_ratio_low.older < 2 < ratios.adjusted_ratio_high.older
    assert ratios.adjusted_for.to_dict() == {"g1": "age", "older": "accent"}


def test_adjusted_ratio_is_withheld_where_it_cannot_be_estimated():
    collinear = compute_adjusted_ratios(np.arange(200) >= 100, 1)
    assert collinear.adjusted_ratio.isna().all()
    assert collinear.adjusted_reason.str.contains("cannot be separated").all()
    error_free = compute_adjusted_ratios(np.arange(200) % 2, np.arange(200) < 100)
    assert "no errors" in error_free.adjusted_reason.g1
    assert error_free.adjusted_ratio_low.older < 1 < error_free.adjusted_ratio_high.older


def test_select_members_keeps_unaligned_speakers_but_not_excluded_ones():
    groups = create_groups(2, 8, 7).assign(reason="")
    groups.loc[2:4, "reason"] = ["no aligned speech", "no aligned speech", "excluded: age is child"]
    members = select_members(groups, groups.speaker[:-1], 6)
    assert members[members.reason == ""].group.value_counts().to_dict() == {"g1": 7, "g2": 6}
    assert set(members.reference) == {"g1"}  # g0 is too small


def test_add_intersection_columns_joins_labels_and_propagates_nulls():
    speakers = pd.DataFrame(
        {"speaker": list("abc"), "Sex": ["female", "male", None], "age": "adult"}
    )
    table = add_intersection_columns(speakers, ["gender+age", "age", "age+height"])
    assert list(table.columns) == [*speakers.columns, "gender+age"]
    assert list(table["gender+age"].fillna("")) == ["female + adult", "male + adult", ""]


def test_correlation_within_groups_ignores_group_means():
    rng, groups = np.random.default_rng(0), pd.Series(np.arange(200) % 2)
    first, second = (groups * 10 + rng.normal(size=200) for _ in range(2))
    table = pd.DataFrame({"variable": "v", "layer": 0, "group": groups, "f1": first, "wer": second})
    layers = [table, table.assign(layer=1, group=0), table.assign(layer=2, wer=0)]
    within, pooled, constant = correlate_within_groups(
        pd.concat(layers, ignore_index=True), "f1"
    ).itertuples()
    assert within.correlation_low < 0 < within.correlation_high
    assert pooled.correlation == pytest.approx(stats.spearmanr(first, second).statistic)
    assert np.isnan(constant.correlation)


def test_gate_fires_for_a_planted_regression_only():
    rng, groups = np.random.default_rng(0), create_groups(30, 30, 30)
    for regression, expected in ((0, []), (0.06, ["g1"])):
        comparison = simulate_comparison(rng, groups, regression)
        assert list(find_regressions(comparison, 3).group) == expected
    assert comparison.set_index("group").gap_change_low.g1 > 0
    assert find_regressions(comparison, 10).empty


def test_compare_systems_pairs_speakers_on_shared_utterances():
    rng, groups = np.random.default_rng(0), create_groups(12, 3)
    old, new = (draw_counts(rng, groups.speaker, np.full(15, rate)) for rate in (0.3, 0.1))
    old["errors"], new["errors"] = 60 + np.arange(15), 20 + np.arange(15) % 4
    extra = old.assign(utterance=old.utterance + "-extra", errors=200)
    comparison, overall = compare_systems(
        {"old": old, "new": pd.concat([new, extra])}, groups, "old", SETTINGS
    )
    expected = stats.ttest_rel(new.errors[:12] / 200, old.errors[:12] / 200).confidence_interval(
        1 - SETTINGS.alpha / 2
    )
    assert comparison.loc[0, ["wer_change_low", "wer_change_high"]].tolist() == pytest.approx(
        list(expected)
    )
    assert [*comparison.verdict, *overall.verdict] == ["better", "inconclusive", "better"]


def test_gate_rejects_input_that_it_cannot_test():
    rng = np.random.default_rng(0)
    with pytest.raises(UserError, match="nothing to test"):
        find_regressions(simulate_comparison(rng, create_groups(3, 3), 0.5), 1)
    with pytest.raises(UserError, match="0 or more"):
        find_regressions(simulate_comparison(rng, create_groups(6, 6), 0), float("nan"))
    with pytest.raises(UserError, match="'old' is not among"):
        compare_systems({}, create_groups(6, 6), "old", SETTINGS)
