"""Thread and process executors, and the transfer of a function to other processes."""

import atexit
import copy
import gc
import hashlib
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
from threadpoolctl import ThreadpoolController, threadpool_limits

from phonoprobe.errors import UserError

JobFunction = Callable[[Any], Any]
TaskFactory = Callable[[Any], Callable[[], Any]]

SINGLE_THREAD_ENVIRONMENT = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
PROCESS_REUSE_SECONDS = 300
GC_ALLOCATION_THRESHOLD = 100_000  # container objects between collections; Python's default is 700
# Held while a worker runs a task: a process has one working directory, and job functions need
# not be thread-safe.
_TASK_LOCK = threading.Lock()


@dataclass(frozen=True)
class WorkerPool:
    """An executor that is prepared to run one job function.

    Attributes:
        executor: Runs the tasks.
        create_task: Returns the callable to submit to `executor` for one item.
        count_workers: Returns the current number of workers.
        wait_for_result: Blocks until a future of `executor` is done, and returns its result.
    """

    executor: futures.Executor
    create_task: TaskFactory
    count_workers: Callable[[], int]
    wait_for_result: Callable[[futures.Future[Any]], Any] = futures.Future.result


def reduce_garbage_collection() -> None:
    """Collect rarely, and not at exit. Only entry points and worker processes call this.

    By default, collection takes a quarter of the time of importing torch and transformers.
    """
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)


@contextmanager
def open_thread_pool(function: JobFunction, worker_count: int) -> Iterator[WorkerPool]:
    """Yield a pool of `worker_count` threads that run `function`."""
    executor, function = futures.ThreadPoolExecutor(worker_count), _limit_to_one_core(function)
    with threadpool_limits(1):
        try:
            yield WorkerPool(executor, lambda item: partial(function, item), lambda: worker_count)
        finally:
            executor.shutdown(cancel_futures=True)


@contextmanager
def open_process_pool(function: JobFunction, worker_count: int) -> Iterator[WorkerPool]:
    """Yield a pool of `worker_count` processes that run `function`.

    The next job reuses the processes. On an exception they are aborted instead.
    """
    executor, abort_connection = _get_process_executor(worker_count)
    with serialize_job(function) as create_task:
        try:
            yield WorkerPool(executor, create_task, lambda: worker_count)
        except BaseException as error:
            _get_process_executor.cache_clear()
            abort_connection.send("abort")
            executor.shutdown(cancel_futures=True)
            if isinstance(error, futures.BrokenExecutor):
                raise UserError(
                    "A worker process died, most likely out of memory. Set PHONOPROBE_WORKERS"
                    f" below {worker_count}, and run the same command."
                ) from None
            raise


@lru_cache(1)
def _get_process_executor(worker_count: int) -> tuple[futures.Executor, Connection]:
    """Return a process executor, and the connection on which a message aborts its workers.

    The start method is loky's, because "spawn" would run the main script again in each worker.
    The executor is not loky's, which takes 300 MB of growth (as from importing torch) for a
    memory leak and restarts the worker. Workers exit once the cache entry has expired and no
    job uses them.
    """
    from joblib.externals.loky.backend import get_context

    context = copy.copy(get_context("loky"))
    context.Process = partial(context.Process, env=SINGLE_THREAD_ENVIRONMENT)
    receiver, sender = Pipe(duplex=False)
    initargs = receiver, os.getpid()
    executor = futures.ProcessPoolExecutor(worker_count, context, _start_worker, initargs)
    expiry_timer = threading.Timer(PROCESS_REUSE_SECONDS, _get_process_executor.cache_clear)
    expiry_timer.daemon = True
    expiry_timer.start()
    return executor, sender


def _start_worker(abort_connection: Connection, parent_pid: int) -> None:
    """Start a thread that exits this worker if the parent aborts the job or dies."""
    reduce_garbage_collection()

    def exit_on_abort() -> None:
        abort_connection.poll(None)
        # Exiting between tasks could truncate a result, and the parent would block reading it.
        while os.getppid() == parent_pid and not _TASK_LOCK.locked():
            time.sleep(0.05)
        os._exit(1)

    threading.Thread(target=exit_on_abort, daemon=True).start()


@contextmanager
def serialize_job(function: JobFunction, directory: Path | None = None) -> Iterator[TaskFactory]:
    """Pickle `function` to a private temporary file in `directory`, and yield a task factory.

    A task holds only the file's path and its pickled item. Each worker process loads the file
    once, and runs the tasks in the caller's working directory.
    """
    with TemporaryDirectory(".partial", ".job-", directory) as job_directory:
        job_path, working_directory = Path(job_directory, "job"), Path.cwd()
        with job_path.open("wb") as stream:
            cloudpickle.dump(function, stream)
        yield lambda item: partial(_run_task, job_path, working_directory, cloudpickle.dumps(item))


def _run_task(job_path: Path, working_directory: Path, pickled_item: bytes) -> Any:
    with _TASK_LOCK:
        item = pickle.loads(pickled_item)
        return _load_job(job_path, working_directory)(item)


@lru_cache(1)
def _load_job(job_path: Path, working_directory: Path) -> JobFunction:
    try:
        os.chdir(working_directory)
        pickled_function = job_path.read_bytes()
    except OSError as error:
        raise UserError(
            f"A worker cannot read {working_directory} ({error.strerror}). Start the workers under"
            " your own account, on machines that mount this directory at the same path."
        ) from None
    return _limit_to_one_core(pickle.loads(pickled_function))


def _limit_to_one_core(function: JobFunction) -> JobFunction:
    controller = ThreadpoolController()

    def call_function(item: Any) -> Any:
        controller.limit(limits=1)  # MKL and OpenMP limits are thread-local
        return function(item)

    return call_function


@cache
def hash_library_sources() -> str:
    """Hash the library's source files, once per process. cli/ and report/ compute no result."""
    package_directory, hasher = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package_directory.rglob("*.py")):
        if path.relative_to(package_directory).parts[0] not in ("cli", "report"):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()
