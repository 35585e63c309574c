"""Shared utilities of the probe and distance benchmarks."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter, sleep
from typing import NamedTuple, TypeVar

import numpy as np

from phonoprobe.embeddings.store import METADATA_FILE_NAME, VIEW_TABLES, Embeddings
from phonoprobe.execution.parallel import get_worker_count, map_jobs
from phonoprobe.studies.fingerprint.encoder_probing import select_evenly_spaced_layers

Result = TypeVar("Result")


class BenchmarkResult(NamedTuple):
    """The baseline and optimized run times of one task, and metrics of their agreement."""

    task: str
    baseline_seconds: float
    optimized_seconds: float
    agreement: dict[str, float]

    def __str__(self) -> str:
        metrics = "".join(f"\n  {name}: {value:.4g}" for name, value in self.agreement.items())
        times = f"{self.baseline_seconds:.2f} s against {self.optimized_seconds:.2f} s"
        return (
            f"{self.task}: {times}, {self.baseline_seconds / self.optimized_seconds:.1f}×{metrics}"
        )


def time_call(task: Callable[[], Result]) -> tuple[Result, float]:
    """Call `task`, and return its result and the elapsed seconds."""
    start = perf_counter()
    return task(), perf_counter() - start


def start_workers(*jobs: object) -> None:
    """Import the modules of `jobs` in every worker process, to exclude imports from timings."""
    list(map_jobs(_occupy_worker, [jobs] * 2 * get_worker_count(), "Starting workers", "processes"))


def _occupy_worker(jobs: object) -> None:
    sleep(0.5)  # otherwise the first worker to start would take every item


@contextmanager
def open_layer_subset(
    data: Path, corpus: str, encoder: str, layers: int | Sequence[int] | None
) -> Iterator[tuple[Embeddings, Path]]:
    """Yield a temporary store of `layers` (indices, a count, or all) and an output directory."""
    store = Embeddings(data / "embeddings" / corpus / encoder)
    layer_indices = sorted(
        layers
        if isinstance(layers, Sequence)
        else select_evenly_spaced_layers(store.n_layers, layers)
    )
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for table in store.directory.glob("*.parquet"):
            shutil.copy(table, directory)
        for view in VIEW_TABLES:
            np.save(
                directory / view,
                np.load(store.directory / f"{view}.npy", mmap_mode="r")[layer_indices],
            )
        for path in store.directory.glob("*.npz"):  # the layouts of a compact store
            with np.load(path) as arrays:
                layout = {k: v if k == "is_stored" else v[layer_indices] for k, v in arrays.items()}
            np.savez(directory / path.name, **layout)
        overrides = {
            "layers": len(layer_indices),
            "units": [store.metadata["units"][k] for k in layer_indices],
        }
        (directory / METADATA_FILE_NAME).write_text(json.dumps(store.metadata | overrides))
        yield Embeddings(directory), directory / "out"
