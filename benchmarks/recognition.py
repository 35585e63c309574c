"""Measure the recognition study's false-positive rate, the gate's power, and the speed.

All data are simulated. Run from the checkout's root as `python -m benchmarks.recognition`.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import typer
from pocketsphinx import get_model_path

from phonoprobe.studies.recognition.error_counts import select_references
from phonoprobe.studies.recognition.recognition_tables import build_recognition_results
from phonoprobe.studies.recognition.system_comparison import find_regressions
from tests.studies.recognition import simulated_errors as simulation

# Speakers per group (the reference first), standard deviation of log error rates, and systems.
NULL_CASES = [((30, 30), 0.5, 1), ((100, 8, 8), 1.0, 1), ((8, 100), 1.0, 1), ((24, 16), 0.7, 2)]
# The regression planted in one of three groups of 30 and the gate's threshold, in points.
GATE_CASES = [(0, 0), (0, 2), (4, 2), (6, 3)]
UTTERANCE_COUNT, SPEAKER_COUNT, WORDS_PER_UTTERANCE, VOCABULARY_SIZE = 100_000, 2000, 12, 5000

app = typer.Typer(add_completion=False)


@app.command("gaps")
def measure_false_gaps(trial_count: int = 400) -> None:
    """Print the fraction of audits that report a gap where the groups do not differ."""
    for sizes, speaker_std, system_count in NULL_CASES:
        rng, groups = np.random.default_rng(0), simulation.create_groups(*sizes)
        trials = [
            simulation.simulate_null_audit(rng, groups, speaker_std, system_count)
            for _ in range(trial_count)
        ]
        gap, adjusted = np.mean(trials, axis=0)
        print(
            f"{sizes}, {speaker_std}, {system_count}: gap {gap:.1%}, adjusted ratio {adjusted:.1%}"
        )


@app.command("gate")
def measure_gate_power(trial_count: int = 300) -> None:
    """Print the fraction of comparisons in which the gate fires."""
    for regression, threshold in GATE_CASES:
        rng, groups = np.random.default_rng(0), simulation.create_groups(30, 30, 30)
        trials = (
            simulation.simulate_comparison(rng, groups, regression / 100)
            for _ in range(trial_count)
        )
        fraction = np.mean([len(find_regressions(table, threshold)) > 0 for table in trials])
        print(f"regression {regression}, threshold {threshold}: fires in {fraction:.1%}")


@app.command("speed")
def measure_speed() -> None:
    """Time the tables of one system, on distinct sentences with 15% of their words replaced."""
    rng = np.random.default_rng(0)
    lines = Path(get_model_path("en-us/cmudict-en-us.dict")).read_text("utf-8").splitlines()
    vocabulary = rng.choice([line.split()[0] for line in lines], VOCABULARY_SIZE)
    words, substitutes = rng.choice(vocabulary, (2, UTTERANCE_COUNT, WORDS_PER_UTTERANCE))
    recognized = np.where(rng.random(words.shape) < simulation.MEAN_WER, substitutes, words)
    accents = simulation.create_groups(*[SPEAKER_COUNT // 8] * 8)
    ages = accents.assign(variable="age", group=rng.choice(["g0", "g1", "g2"], SPEAKER_COUNT))
    utterances = pd.DataFrame({"speaker": rng.choice(accents.speaker, UTTERANCE_COUNT)})
    utterances = utterances.assign(
        utterance=utterances.index.astype("str"), text=[*map(" ".join, words)]
    )
    hypotheses = {"system": utterances.assign(text=[*map(" ".join, recognized)])}
    start, cpu_start = time.perf_counter(), time.process_time()
    references, groups = select_references(utterances), pd.concat([accents, ages])
    results = build_recognition_results(
        "speech", references, groups, hypotheses, simulation.SETTINGS
    )
    with TemporaryDirectory() as directory:
        results.write_public_tables(Path(directory))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{seconds:.0f} s ({cpu_seconds:.0f} CPU s); torch imported: {'torch' in sys.modules}")


if __name__ == "__main__":
    app()
