"""Time audits and the demo against the release, with the same corpus and encoders on both sides.

Each side runs from a fresh clone, so this checkout's uncommitted changes are not measured. The
models must have been downloaded.
"""

from pathlib import Path

import pandas as pd
from command_timing import RELEASE_COMMIT, clone_checkout, create_archive_subset, run_command
from side_by_side import BenchmarkResult

AUDITED_ENCODER = "openai/whisper-tiny"
SUMMARY_KEYS = ["encoder", "variable", "group"]


def _clone_both_sides(directory: Path) -> list[Path]:
    """Return clones of the release and of HEAD, with their bytecode compiled."""
    clones = [clone_checkout(commit, directory / commit) for commit in (RELEASE_COMMIT, "HEAD")]
    for checkout in clones:
        run_command(["python", "-m", "compileall", "-q", "analysis"], checkout)
    return clones


def _compare_summaries(paths: list[Path]) -> dict[str, float]:
    """Return how far the second of two summary.csv `paths` is from the first."""
    expected, actual = (pd.read_csv(path).set_index(SUMMARY_KEYS) for path in paths)
    knn_changes = actual.knn_relative / expected.knn_relative - 1
    return {
        "change in mean F1": abs((actual.macro_f1 - expected.macro_f1).mean()),
        "largest change in relative KNN distance": knn_changes.abs().max(),
    }


def run_audit_benchmark(
    archive: Path, speaker_count: int, directory: Path
) -> list[BenchmarkResult]:
    """Time a first audit of `speaker_count` speakers with its report, and an unchanged rerun."""
    corpus = create_archive_subset(archive, speaker_count, directory / "corpus")
    checkouts, first_runs, reruns = _clone_both_sides(directory), [], []
    for checkout in checkouts:
        command = ["phonoprobe", "audit", str(corpus), "--encoder", AUDITED_ENCODER, "--out", "out"]
        first_runs.append(run_command(command, checkout))
        reruns.append(run_command(command, checkout))
    agreement = _compare_summaries([checkout / "out/summary.csv" for checkout in checkouts])
    metrics = agreement | {"peak GB": first_runs[1].gigabytes}
    return [
        BenchmarkResult(f"{task}, {speaker_count} speakers", old.seconds, new.seconds, values)
        for task, (old, new), values in (
            ("First audit", first_runs, metrics),
            ("Unchanged audit", reruns, {}),
        )
    ]


def run_demo_benchmark(directory: Path) -> list[BenchmarkResult]:
    """Time `./run` on the demo, in clones without any output."""
    checkouts, runs = _clone_both_sides(directory), []
    for checkout in checkouts:
        (checkout / "dvc.lock").unlink()  # otherwise DVC skips the stages with committed outputs
        runs.append(run_command(["bash", "run"], checkout))
    metrics = {"peak GB": runs[1].gigabytes}
    return [BenchmarkResult("`./run` on the demo", runs[0].seconds, runs[1].seconds, metrics)]
