"""Manipulation checks: test whether each training method changed the encoder as intended."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from phonoprobe.studies.finetuning_effects.effect_settings import VariantMeasurements
from phonoprobe.studies.finetuning_effects.run_comparisons import (
    CTC,
    PRETRAINED,
    compute_noise_floor,
    pair_runs,
)
from phonoprobe.studies.finetuning_effects.verdict_rule import judge_change
from phonoprobe.studies.statistics import Estimate, compute_speaker_variance, compute_t_interval

# Measure -> the run that should change it, and the expected direction.
INTENDED_CHANGES = {
    "movement": (CTC, "increase"),
    "enhanced_speaker_accuracy": ("det-dat", "increase"),
    "adversarial_speaker_accuracy": ("det-dat", "decrease"),
    "cohesion": ("contrastive", "increase"),
}
KEY_COLUMNS = ["run", "baseline", "measure", "layer"]


def build_manipulation_checks(
    measurements: Mapping[str, VariantMeasurements], confidence_level: float, margin: float
) -> pd.DataFrame:
    """Build the `actions` table, with a row per run and measure. It is empty if none was measured.

    `measurements` is keyed by run and must include `ctc`. The column `acted` marks an `intended`
    change that exceeds `margin` and that `judge_change` confirms.
    """
    if (token_sample := measurements[CTC].token_sample) is None:
        return pd.DataFrame()
    measures = {run: tables.measures for run, tables in measurements.items()}
    pairs = pair_runs(measures | {PRETRAINED: measurements[CTC].base_measures})
    table = pd.DataFrame(
        dict(zip(KEY_COLUMNS, keys, strict=True))
        | {"before": rows.before.mean()}
        | compute_t_interval(
            rows.change.mean(), [compute_speaker_variance(rows.change)], confidence_level
        ).to_columns("change")
        for keys, rows in pairs.groupby(KEY_COLUMNS, sort=False)
    )
    table["floor"] = compute_noise_floor(table, ["measure"])
    is_confirmed = []
    for row in table.itertuples():
        change = Estimate(row.change, row.change_low, row.change_high)
        verdict = judge_change(change, row.floor, margin, is_verified=False).verdict
        is_confirmed.append(INTENDED_CHANGES[row.measure] == (row.run, verdict))
    speaker_count = token_sample.speakers.item()
    return table.assign(
        speakers=speaker_count,
        one_utterance=token_sample.one_utterance.item(),
        chance=np.where(table.measure.str.endswith("accuracy"), 1 / speaker_count, np.nan),
        intended=table.run == table.measure.map(lambda measure: INTENDED_CHANGES[measure][0]),
        acted=is_confirmed,
    )


def get_verified_runs(checks: pd.DataFrame) -> set[str]:
    """Return the runs in the `actions` table `checks` whose intended changes are all confirmed."""
    if checks.empty:
        return set()
    is_verified = checks[checks.intended].groupby("run").acted.all()
    return set(is_verified.index[is_verified])
