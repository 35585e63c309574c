"""Measure every speedup beside its baseline, and print one table. See docs/speed.md."""

import tempfile
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import alignment
import decoding
import disk
import embedding
import herron_grid
import knn
import roll_targets
import typer
import whole_jobs
from command_timing import RELEASE_COMMIT, clone_checkout
from rich.console import Console
from rich.table import Table
from side_by_side import BenchmarkResult

from phonoprobe.execution.parallel import get_worker_count
from phonoprobe.pipeline.stage import run_stage

CORPUS = "speech-accent-archive"
PROBED_ENCODER = "wav2vec2-base"
AUDIT_SPEAKER_COUNTS = 30, 226

Work = StrEnum("Work", "audit demo alignment decoding embedding roll herron knn disk")
BASELINES = {
    "audit": RELEASE_COMMIT,
    "demo": RELEASE_COMMIT,
    "alignment": RELEASE_COMMIT,
    "decoding": "generate",
    "embedding": "transformers or ONNX Runtime",
    "roll": "Adam",
    "herron": "scikit-learn",
    "knn": "scikit-learn",
}


def create_benchmarks(
    data: Path, layers: int | None, directory: Path
) -> dict[str, Callable[[], list[BenchmarkResult]]]:
    """Return the timed benchmark of each key of `BASELINES`. They write to `directory`."""
    archive, pair = (data / "recordings" / CORPUS).resolve(), (data, CORPUS, PROBED_ENCODER)
    return {
        "audit": lambda: [
            result
            for count in AUDIT_SPEAKER_COUNTS
            for result in whole_jobs.run_audit_benchmark(archive, count, directory / str(count))
        ],
        "demo": lambda: whole_jobs.run_demo_benchmark(directory),
        "alignment": lambda: alignment.run_benchmark(
            data, CORPUS, clone_checkout(RELEASE_COMMIT, directory / "release")
        ),
        "decoding": lambda: decoding.run_benchmark(data, CORPUS),
        "embedding": lambda: embedding.run_benchmark(data, CORPUS),
        "roll": lambda: roll_targets.run_benchmark(*pair),
        "herron": lambda: herron_grid.run_benchmark(*pair, layers),
        "knn": lambda: knn.run_benchmark(*pair),
    }


def main(
    data: Path,
    only: Annotated[list[Work] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    layers: Annotated[int, typer.Option(help="The evenly spaced layers of Herron's grid.")] = 2,
) -> None:
    """DATA is data/open, with the pair speech-accent-archive-wav2vec2-base reproduced."""
    table = Table("Work", "Baseline", "Its result", "phonoprobe", "Ratio")
    table.title = f"On {get_worker_count()} cores"
    for name in only or Work:
        if name == "disk":
            sizes = disk.compute_disk_usage(data.resolve().parents[1], data.name).sum() / 1e9
            cells = (f"{size:.1f} GB" for size in (sizes.release, sizes.compact))
            ratio = f"{sizes.release / sizes.compact:.2f}×"
            table.add_row(f"Disk for {data.name}'s embeddings", RELEASE_COMMIT, *cells, ratio)
            continue
        with tempfile.TemporaryDirectory() as directory:
            results = create_benchmarks(data, layers, Path(directory))[name]()
        for result in results:
            print(result, flush=True)  # with its agreement metrics
            seconds = result.baseline_seconds, result.optimized_seconds
            ratio = f"{seconds[0] / seconds[1]:.2f}×"
            table.add_row(result.task, BASELINES[name], *(f"{s:.1f} s" for s in seconds), ratio)
    Console(width=140).print(table)


if __name__ == "__main__":
    run_stage(main)
