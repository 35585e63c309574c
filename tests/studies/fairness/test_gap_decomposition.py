"""Token matching and the decomposition of the gap, on simulated vectors."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from phonoprobe.config.params import read_default_params
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings, diagnose_group
from phonoprobe.studies.fairness.gap_decomposition import decompose_gaps
from phonoprobe.studies.fairness.gap_pseudovalues import ScoredTokens, compute_pseudovalues
from phonoprobe.studies.fairness.phone_vectors import Tokens
from phonoprobe.studies.fairness.probe_grid import fit_probe_grid
from phonoprobe.studies.fairness.speaker_splits import GroupSettings, draw_splits
from phonoprobe.studies.fairness.token_matching import (
    TokenStrata,
    equalize_token_counts,
    match_tokens,
)

SETTINGS = read_default_params("diagnosis", DiagnosisSettings)
PHONEMES, WIDTH, TOKEN_COUNT = list("abcdef"), 12, 24
MEANS = np.random.default_rng(0).normal(0, 0.9, (len(PHONEMES), WIDTH))
Y = np.repeat(np.arange(len(PHONEMES)), TOKEN_COUNT)


def simulate_speaker(rng, fault):
    """Return vectors, words and durations. Words from 20 and short phones are noisier."""
    positions = np.tile(np.arange(TOKEN_COUNT), len(PHONEMES))
    words = positions + {"harder words": 10, "other words": TOKEN_COUNT}.get(fault, 0)
    is_short = rng.random(len(Y)) < (0.55 if fault == "faster" else 0.2)
    centers = MEANS + rng.normal(0, 1.2 if fault == "between_speaker" else 0.2, MEANS.shape)
    centers += 0.4 * (np.roll(MEANS, 1, axis=0) - MEANS) * (fault == "bias")
    centers += 1.5 * MEANS[0] * (fault == "translation")
    std = 0.8 + 0.8 * (words >= 20) + 1.2 * is_short + 0.7 * (fault == "within_speaker")
    x = rng.normal(centers[Y], std[:, None])
    return x.astype(np.float32), words.astype(str), np.where(is_short, 0.04, 0.1)


def run_diagnosis(fault, reference_fault="", speaker_count=20, is_matched=True):
    rng, tokens, phones, members = np.random.default_rng(1), {}, [], []
    for group, group_fault in {"reference": reference_fault, "group": fault}.items():
        for speaker in (f"{group}-{index}" for index in range(speaker_count)):
            x, words, durations = simulate_speaker(rng, group_fault)
            tokens[speaker] = Tokens(x, Y, len(tokens) * len(Y) + np.arange(len(Y)))
            starts = rng.permutation(len(Y))
            columns = {"phone": Y, "word": words, "start": starts, "end": starts + durations}
            phones.append(pd.DataFrame(columns).assign(speaker=speaker))
            members.append({"variable": "v", "group": group, "speaker": speaker, "gender": ""})
    table = pd.concat(phones, ignore_index=True)
    strata = TokenStrata.from_phones(table if is_matched else table.assign(word="", end=np.nan))
    splits = draw_splits(pd.DataFrame(members), read_default_params("groups", GroupSettings))
    grid = fit_probe_grid(tokens.get, splits, len(PHONEMES), [30], ["reference"])
    rows = decompose_gaps(tokens.get, strata, splits, "reference", PHONEMES, grid.probes)
    return diagnose_group(rows, 2, SETTINGS), rows


@pytest.mark.parametrize("fault", ["bias", "between_speaker", "within_speaker"])
def test_decompose_gaps_attributes_each_fault_to_its_part(fault):
    diagnosis, rows = run_diagnosis(fault)
    assert diagnosis.verdict == ("bias" if fault == "bias" else "variance")
    assert diagnosis.parts[fault].value / diagnosis.parts["gap"].value > 0.85
    for other in {"bias", "between_speaker", "within_speaker"} - {fault}:
        assert diagnosis.parts[other].high >= 0
    for parts in (diagnosis.parts, diagnosis.reference_parts):
        total = sum(parts[name].value for name in ("bias", "between_speaker", "within_speaker"))
        assert total == pytest.approx(parts["gap"].value)
    by_phoneme = rows[(rows.trained_on == "") & (rows.phone != "")].groupby("part").value.mean()
    assert by_phoneme.to_dict() == pytest.approx(
        {name: diagnosis.parts[name].value for name in ("gap", "bias", "variance")}
    )


@pytest.mark.parametrize("fault", ["bias", "within_speaker"])
def test_diagnose_group_gives_no_finding_to_a_group_served_better(fault):
    diagnosis, _ = run_diagnosis("", reference_fault=fault)
    assert diagnosis.parts["gap"].low > 0
    assert diagnosis.verdict == "none"


def test_decompose_gaps_shows_a_translation_only_under_the_reference_probe():
    diagnosis, _ = run_diagnosis("translation")
    assert diagnosis.parts["gap"].low < 0 < diagnosis.parts["gap"].high
    assert diagnosis.reference_parts["bias"].high < -0.05


@pytest.mark.parametrize("fault", ["harder words", "faster"])
def test_decompose_gaps_removes_a_gap_due_to_text_or_duration(fault):
    assert run_diagnosis(fault, is_matched=False)[0].parts["gap"].high < 0
    diagnosis, _ = run_diagnosis(fault)
    assert diagnosis.verdict in ("none", "underpowered")
    assert diagnosis.parts["gap"].low < 0 < diagnosis.parts["gap"].high


def test_diagnose_group_is_confounded_by_disjoint_text():
    diagnosis, _ = run_diagnosis("other words")
    assert (diagnosis.verdict, diagnosis.confounds) == ("confounded", ("text",))
    assert "only 0% of the phones" in diagnosis.reason
    assert np.isnan(list(diagnosis.parts.values())).all()


def test_diagnose_group_predicts_the_speakers_that_resolve_the_margin():
    diagnosis, _ = run_diagnosis("", speaker_count=8)
    assert diagnosis.verdict == "underpowered"
    parts = run_diagnosis("", speaker_count=diagnosis.test_speakers_needed)[0].parts
    half_width = max(parts[name].high - parts[name].value for name in ("bias", "variance"))
    assert 0.4 * SETTINGS.f1_margin < half_width < 1.1 * SETTINGS.f1_margin


def create_scored_tokens(rng, means, speaker_count):
    y, speakers = np.tile(Y, speaker_count), np.repeat(np.arange(speaker_count), len(Y))
    offsets = rng.normal(0, 0.5, (speaker_count, *means.shape))
    logits = rng.normal(means[y] + offsets[speakers, y]).astype(np.float32)
    return ScoredTokens(logits, y, speakers, y, np.ones(len(y)), speaker_count)


def test_compute_pseudovalues_matches_the_definitions():
    rng, eye = np.random.default_rng(0), np.eye(len(PHONEMES))
    sides = [create_scored_tokens(rng, scale * eye, 40) for scale in (1.5, 2.5)]
    logits = [side.logits.reshape(40, len(PHONEMES), TOKEN_COUNT, -1) for side in sides]
    for index, actual in enumerate(compute_pseudovalues(*sides)):
        differences = (logits[1 - index] - logits[index]).mean(axis=2, keepdims=True)
        moved = logits[index] + (differences.sum(axis=0) - differences) / 39
        f1, moved_f1 = (
            f1_score(sides[index].y, x.argmax(axis=3).ravel(), average=None)
            for x in (logits[index], moved)
        )
        np.testing.assert_allclose(actual.f1.mean(axis=0), f1, atol=1e-3)
        np.testing.assert_allclose(actual.bias.mean(axis=0), (f1 - moved_f1) / 2, atol=1e-3)
        components = actual.components.mean(axis=0) / len(PHONEMES)
        np.testing.assert_allclose(components, [0.5**2, 1], rtol=0.15)


def test_compute_pseudovalues_gives_the_standard_error_of_the_bias():
    rng, estimates, variances = np.random.default_rng(0), [], []
    for _ in range(150):
        sides = [create_scored_tokens(rng, 2 * np.eye(len(PHONEMES)), 15) for _ in range(2)]
        first, second = (side.bias.mean(axis=1) for side in compute_pseudovalues(*sides))
        estimates.append(first.mean() - second.mean())
        variances.append((first.var(ddof=1) + second.var(ddof=1)) / 15)
    assert np.sqrt(np.mean(variances)) == pytest.approx(np.std(estimates), rel=0.2)


def test_match_tokens_equalizes_every_distribution():
    rng = np.random.default_rng(0)
    strata = [
        TokenStrata(rng.integers(n, size=900), *rng.binomial(3, n / 14, (2, 900))) for n in (5, 10)
    ]
    matching = match_tokens(strata, [np.arange(900) % 9] * 2)
    assert matching.shared_text == pytest.approx((strata[1].contexts < 5).mean())
    for name in ("contexts", "durations", "tempos"):
        totals = [np.bincount(getattr(strata[i], name), matching.weights[i], 10) for i in (0, 1)]
        np.testing.assert_allclose(*totals, atol=1e-3)


def test_token_strata_use_adjacent_phones_without_words():
    phones = pd.DataFrame({"phone": list("katkatbat"), "start": np.arange(9.0)})
    phones = phones.assign(end=phones.start + 1, word="", speaker="s", utterance="u")
    contexts = TokenStrata.from_phones(phones).contexts
    assert contexts[1] == contexts[4] != contexts[7]


def test_equalize_token_counts_matches_the_groups_quantiles():
    counts = {"a1": 10, "a2": 50, "b1": 40, "b2": 20}
    tokens = {speaker: Tokens(*[np.zeros(count)] * 3) for speaker, count in counts.items()}
    reader = equalize_token_counts(tokens.get, pd.Series({name: name[0] for name in counts}))
    assert [len(reader(speaker).y) for speaker in counts] == [10, 40, 40, 10]
