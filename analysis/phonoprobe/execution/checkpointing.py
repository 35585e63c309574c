"""Checkpoint long computations, so that an interrupted run resumes where it stopped."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import pandas as pd

from phonoprobe.execution.executors import hash_library_sources
from phonoprobe.execution.parallel import Backend, map_jobs
from phonoprobe.io.tables import Tables, concatenate_tables, read_parquets, write_parquets

Item = TypeVar("Item")

CODE_HASH_VARIABLE = "PHONOPROBE_CODE_HASH"


def hash_inputs(*inputs: object) -> str:
    """Hash `inputs`, which are DataFrames or values with a stable repr, and the running code.

    The code is identified by PHONOPROBE_CODE_HASH, which the stage runner and the audit set to
    the running step's code hash. If it is unset, the library's source files are hashed.
    """
    code_hash = os.environ.get(CODE_HASH_VARIABLE) or hash_library_sources()
    hasher = hashlib.sha256(code_hash.encode())
    for value in inputs:
        if isinstance(value, pd.DataFrame):
            hasher.update(pd.util.hash_pandas_object(value).to_numpy().tobytes())
            value = list(value.columns)
        hasher.update(repr(value).encode())
    return hasher.hexdigest()[:20]


def get_checkpoint_root(output_path: Path) -> Path:
    """Return the hidden directory that contains the checkpoints of `output_path`."""
    return output_path.with_name(f".{output_path.name}.partial")


def create_checkpoint_directory(output_path: Path, *inputs: object) -> Path:
    """Return a directory next to `output_path`, for the checkpoints of its computation.

    A later call reuses its contents if `hash_inputs(*inputs)` is equal, and deletes them if not.
    """
    root = get_checkpoint_root(output_path)
    directory = root / hash_inputs(*inputs)
    if root.exists() and not directory.exists():
        shutil.rmtree(root)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def open_checkpoint_directory(output_path: Path, *inputs: object) -> Iterator[Path]:
    """Yield the result of `create_checkpoint_directory`, and remove it if the block succeeds."""
    yield create_checkpoint_directory(output_path, *inputs)
    shutil.rmtree(get_checkpoint_root(output_path))


def list_pending_indices(checkpoint_directory: Path, item_count: int) -> list[int]:
    """List the indices of the items of `map_with_checkpoints` that have no checkpoint."""
    return [i for i in range(item_count) if not (checkpoint_directory / str(i)).exists()]


def map_with_checkpoints(
    function: Callable[[Item], Tables],
    items: Sequence[Item],
    checkpoint_directory: Path,
    description: str,
    backend: Backend = "threads",
) -> Tables:
    """Concatenate the tables of `function(item)`, skipping the items that have a checkpoint.

    Each item's tables are written atomically to `checkpoint_directory`. The calls run on the
    Dask cluster if one is configured. `description` and `backend` are passed to `map_jobs`.
    """
    paths = [checkpoint_directory / str(index) for index in range(len(items))]
    pending_indices = list_pending_indices(checkpoint_directory, len(items))
    pending_items = [items[index] for index in pending_indices]
    # Progress counts the rows of a batch of recordings.
    sizes = [max(len(item), 1) if isinstance(item, pd.DataFrame) else 1 for item in pending_items]
    results = map_jobs(
        function, pending_items, description, backend, cluster=True, item_sizes=sizes
    )
    for index, tables in zip(pending_indices, results, strict=True):
        temporary_path = paths[index].with_suffix(".tmp")
        write_parquets(tables, temporary_path)
        temporary_path.rename(paths[index])
    return concatenate_tables(read_parquets(path) for path in paths)
