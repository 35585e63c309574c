"""Estimate the error rates of the fine-tuning verdict rule on simulated scores.

Run from the checkout's root as `python -m benchmarks.verdicts`.
"""

import numpy as np
import pandas as pd

from phonoprobe.studies.finetuning_effects.verdict_rule import EFFECTS
from tests.studies.finetuning_effects.simulated_scores import simulate_verdicts

TRIAL_COUNT = 100
# Speakers per group, effect size and seed noise (standard deviation); the last two in margins.
CASES = [(10, 0, 0), (60, 0, 0), (60, 0, 0.25), (60, 0, 1), (10, 2, 0), (60, 2, 0), (60, 2, 0.25)]


def run_trials(speaker_count: int, effect_size: float, seed_std: float) -> dict[str, float]:
    """Count the trials with any effect, and each verdict's fraction for the second group."""
    rng = np.random.default_rng(0)
    trials = [
        simulate_verdicts(rng, speaker_count, effect_size, seed_std) for _ in range(TRIAL_COUNT)
    ]
    verdicts = pd.concat(trial["other"] for trial in trials)
    return {
        "speakers": speaker_count,
        "effect size": effect_size,
        "seed noise": seed_std,
        "trials with an effect": sum(trial.isin(EFFECTS).any() for trial in trials),
        "effect": verdicts.isin(EFFECTS).mean(),
        "no effect": (verdicts == "no effect").mean(),
    }


if __name__ == "__main__":
    print(pd.DataFrame(run_trials(*case) for case in CASES).round(2).to_string(index=False))
