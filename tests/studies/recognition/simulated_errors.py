"""Simulated recognition errors with speaker effects, for the tests and the benchmark."""

import numpy as np
import pandas as pd

from phonoprobe.config.params import read_default_params
from phonoprobe.studies.recognition.error_counts import COUNT_COLUMNS, compute_speaker_rates
from phonoprobe.studies.recognition.group_members import count_gaps, select_members
from phonoprobe.studies.recognition.group_rates import build_group_rates
from phonoprobe.studies.recognition.poisson_regression import build_adjusted_ratios
from phonoprobe.studies.recognition.recognition_settings import RecognitionSettings
from phonoprobe.studies.recognition.system_comparison import compare_systems

SETTINGS = read_default_params("recognition", RecognitionSettings)
MEAN_WER, WORD_COUNT = 0.15, 200
TRANSCRIPT = "please bring these thick slabs from the store"


def create_groups(*sizes: int) -> pd.DataFrame:
    """Return one variable with the groups g0 (the reference), g1 and so on, of `sizes` speakers."""
    labels = [f"g{index}" for index, size in enumerate(sizes) for _ in range(size)]
    speakers = [f"speaker-{index:04}" for index in range(len(labels))]
    return pd.DataFrame(
        {"variable": "accent", "group": labels, "speaker": speakers, "reference": "g0"}
    )


def draw_true_rates(rng: np.random.Generator, count: int, speaker_std: float) -> np.ndarray:
    """Draw log-normal error rates with mean `MEAN_WER`."""
    return MEAN_WER * np.exp(rng.normal(-(speaker_std**2) / 2, speaker_std, count))


def draw_counts(
    rng: np.random.Generator, speakers: pd.Series, true_rates: np.ndarray
) -> pd.DataFrame:
    """Return a table like that of `count_errors`, with one utterance per speaker."""
    errors = rng.poisson(WORD_COUNT * np.maximum(true_rates, 0))
    counts = dict.fromkeys(COUNT_COLUMNS, errors) | {"words": WORD_COUNT, "characters": WORD_COUNT}
    return pd.DataFrame({"utterance": speakers, "speaker": speakers, **counts})


def simulate_null_audit(
    rng: np.random.Generator, groups: pd.DataFrame, speaker_std: float, system_count: int = 1
) -> np.ndarray:
    """Return whether any gap, and any adjusted ratio, is reported for identical groups.

    The systems share the speaker effects, and their error counts are otherwise independent.
    """
    true_rates = draw_true_rates(rng, len(groups), speaker_std)
    members, findings = select_members(groups, groups.speaker, SETTINGS.min_speakers), []
    level = SETTINGS.get_confidence_level(count_gaps(members))
    for _ in range(system_count):
        speakers = compute_speaker_rates(draw_counts(rng, groups.speaker, true_rates))
        rates = build_group_rates(speakers, members, level, SETTINGS.wer_margin)
        adjusted = build_adjusted_ratios(speakers, members, groups, level, SETTINGS.min_speakers)
        has_adjusted_gap = (adjusted.adjusted_ratio_low > 1) | (adjusted.adjusted_ratio_high < 1)
        findings.append((rates.verdict.isin(["worse", "better"]).any(), has_adjusted_gap.any()))
    return np.any(findings, axis=0)


def simulate_comparison(
    rng: np.random.Generator, groups: pd.DataFrame, regression: float, change_std: float = 0.02
) -> pd.DataFrame:
    """Compare two independent decodings, where g1's true error rate rises by `regression`.

    Each speaker's true rate also changes at random, with standard deviation `change_std`.
    """
    rates = draw_true_rates(rng, len(groups), 0.5)
    changes = rng.normal(0, change_std, len(groups)) + regression * (groups.group == "g1")
    counts = {
        "old": draw_counts(rng, groups.speaker, rates),
        "new": draw_counts(rng, groups.speaker, rates + changes),
    }
    return compare_systems(counts, groups, "old", SETTINGS)[0]


def create_corpus(
    groups: pd.DataFrame, utterance_count: int = 2
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return utterances of `TRANSCRIPT`, and hypotheses with more errors for the group g1."""
    utterances = groups[["speaker", "group"]].merge(
        pd.Series(range(utterance_count), name="take"), "cross"
    )
    utterances = utterances.assign(
        utterance=[f"utterance-{i:05}" for i in utterances.index], text=TRANSCRIPT
    )
    texts = utterances.text.mask(
        utterances.index % 3 == 0, TRANSCRIPT.replace("the store", "a store")
    )
    texts = texts.mask(utterances.group == "g1", texts.str.replace("thick", "sick") + " thanks")
    return utterances[["utterance", "speaker", "text"]], utterances[["utterance"]].assign(
        text=texts
    )
