"""Map a function over items on threads, processes or a Dask cluster, and report progress."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, Literal, TypeVar

from threadpoolctl import threadpool_limits

from phonoprobe.errors import UserError
from phonoprobe.execution.dask_cluster import get_cluster_type, open_dask_pool
from phonoprobe.execution.executors import WorkerPool, open_process_pool, open_thread_pool

Item = TypeVar("Item")
Result = TypeVar("Result")
Backend = Literal["threads", "processes", "serial"]

MAX_PENDING_PER_WORKER = 4
LOG_INTERVAL_SECONDS = 20

logger = logging.getLogger(__name__)


def get_worker_count() -> int:
    """Return PHONOPROBE_WORKERS or, if it is unset, the number of cores this process may use."""
    if (value := os.environ.get("PHONOPROBE_WORKERS")) is None:
        from joblib import cpu_count  # slow to import

        return int(cpu_count())
    if not value.isdecimal() or int(value) < 1:
        raise UserError(f"PHONOPROBE_WORKERS is {value!r}. Set it to a positive integer.")
    return int(value)


def map_jobs(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    description: str,
    backend: Backend = "threads",
    cluster: bool = False,
    item_sizes: Sequence[int] | None = None,
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order.

    Each call is limited to one core, so results do not depend on the worker count.

    Args:
        function: Called with one item. It is pickled once for processes and clusters.
        items: The arguments of the calls.
        description: The label of the progress messages.
        backend: "threads" suits functions that spend their time in NumPy or torch, and
            "processes" those that hold the GIL. "serial" uses the calling thread.
        cluster: Use the Dask cluster instead of `backend`, if one is configured (docs/speed.md).
        item_sizes: The positive amount by which each item advances the progress. By default, 1.
    """
    if not len(items):
        return
    worker_count = 1 if backend == "serial" else min(get_worker_count(), len(items))
    with ExitStack() as stack:
        if cluster and get_cluster_type():
            results = _iter_results(stack.enter_context(open_dask_pool(function)), items)
        elif worker_count == 1:
            stack.enter_context(threadpool_limits(1))
            results = (function(item) for item in items)
        else:
            open_pool = open_process_pool if backend == "processes" else open_thread_pool
            results = _iter_results(stack.enter_context(open_pool(function, worker_count)), items)
        sizes = item_sizes or [1] * len(items)
        pairs = zip(results, sizes, strict=True)
        steps = ((result, step) for result, size in pairs for step in reversed(range(size)))
        for result, remaining_step_count in _track_progress(steps, sum(sizes), description):
            if not remaining_step_count:
                yield result


def _iter_results(pool: WorkerPool, items: Sequence[Any]) -> Iterator[Any]:
    """Yield results in order. Submission is bounded, so a slow item cannot exhaust memory."""
    pending: deque[Future[Any]] = deque()
    for item in items:
        pending.append(pool.executor.submit(pool.create_task(item)))
        while len(pending) >= MAX_PENDING_PER_WORKER * pool.count_workers():
            yield pool.wait_for_result(pending.popleft())
    while pending:
        yield pool.wait_for_result(pending.popleft())


def _log_progress(results: Iterator[Result], total: int, description: str) -> Iterator[Result]:
    """Yield `results`, logging the completed count at most every `LOG_INTERVAL_SECONDS`."""
    last_log_time = time.monotonic()
    for completed_count, result in enumerate(results, 1):
        if time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS:
            logger.info("%s: %d of %d", description, completed_count, total)
            last_log_time = time.monotonic()
        yield result


def _draw_progress_bar(results: Iterator[Result], total: int, description: str) -> Iterator[Result]:
    from rich.console import Console
    from rich.progress import track

    yield from track(results, description, total, console=Console(stderr=True), transient=True)


_track_progress = _log_progress


def enable_progress_bar() -> None:
    """Show progress as a bar instead of log records, if stderr is a terminal.

    Entry points call this. Without it, the library reports progress only through `logging`.
    """
    global _track_progress
    _track_progress = _draw_progress_bar if sys.stderr.isatty() else _log_progress
