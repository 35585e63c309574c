"""Verdicts on simulated per-speaker scores of three runs. All sizes are in units of the margin."""

import numpy as np
import pandas as pd

from phonoprobe.config.params import read_default_params
from phonoprobe.studies.fairness.diagnosis_rule import DiagnosisSettings
from phonoprobe.studies.finetuning_effects.run_comparisons import pair_runs
from phonoprobe.studies.finetuning_effects.verdict_rule import build_verdicts

DIAGNOSIS = read_default_params("diagnosis", DiagnosisSettings)
BETWEEN_SPEAKER_STD = 3  # a speaker's change between runs has a standard deviation of 1


def simulate_verdicts(
    rng: np.random.Generator, speaker_count: int, effect_size: float, seed_std: float
) -> pd.Series:
    """Return verdicts by group and measure. `seed_std` shifts each whole group in each run."""
    rows = pd.MultiIndex.from_product(
        [["gain", "f1", "knn"], ["base", "other"], range(speaker_count)],
        names=["measure", "group", "speaker"],
    ).to_frame(index=False)
    rows = rows.assign(
        variable="v", reference="base", layer=1, replication=rows.speaker % 5,
        trained_on=rows.group.where(rows.measure == "gain", ""),
    )  # fmt: skip
    speaker_means = rng.normal(0, BETWEEN_SPEAKER_STD, len(rows))

    def simulate_run(effect: float) -> pd.DataFrame:
        seed_noise = np.repeat(rng.normal(0, seed_std, 6), speaker_count)
        speaker_noise = rng.normal(0, 0.5**0.5, len(rows))
        score = speaker_means + seed_noise + speaker_noise + effect * (rows.group == "other")
        distance = (1 + DIAGNOSIS.distance_margin) ** score
        return rows.assign(value=distance.where(rows.measure == "knn", DIAGNOSIS.f1_margin * score))

    effects = {"ctc": 0, "ctc-reseeded": 0, "det-dat": effect_size}
    pairs = pair_runs({run: simulate_run(effect) for run, effect in effects.items()})
    table = build_verdicts(pairs, rows.head(1), {"det-dat"}, DIAGNOSIS)
    return table[table.run == "det-dat"].set_index(["group", "measure"]).verdict
