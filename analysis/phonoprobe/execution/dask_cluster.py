"""Run a job on a Dask cluster. Dask is imported only when a cluster is configured."""

import atexit
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from phonoprobe.errors import UserError
from phonoprobe.execution.executors import (
    JobFunction,
    WorkerPool,
    hash_library_sources,
    serialize_job,
)

SCHEDULER_VARIABLE = "PHONOPROBE_SCHEDULER"
SLURM_VARIABLE = "PHONOPROBE_SLURM"
RESULT_TIMEOUT_SECONDS = 30
RESUME_HINT = "run the same command to resume from the last checkpoint."

logger = logging.getLogger(__name__)


def get_cluster_type() -> str:
    """Return the cluster type that the environment selects: "Dask", "Slurm", or "" for none."""
    address, job_count = os.environ.get(SCHEDULER_VARIABLE), os.environ.get(SLURM_VARIABLE)
    if address and job_count:
        raise UserError(f"{SCHEDULER_VARIABLE} and {SLURM_VARIABLE} are both set. Unset one.")
    return "Dask" if address else "Slurm" if job_count else ""


@contextmanager
def open_dask_pool(function: JobFunction) -> Iterator[WorkerPool]:
    """Yield a pool of the cluster's workers. Dask reschedules the tasks of a worker that dies."""
    if not (find_spec("distributed") and find_spec("dask_jobqueue")):
        raise UserError("A cluster requires Dask. Install it: pip install 'phonoprobe[cluster]'")
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    client = get_client(os.environ.get(SCHEDULER_VARIABLE, ""), os.environ.get(SLURM_VARIABLE, ""))
    executor = client.get_executor(pure=False)
    with serialize_job(function, Path.cwd()) as create_task:
        try:
            yield WorkerPool(
                executor,
                lambda item: partial(_run_verified_task, hash_library_sources(), create_task(item)),
                lambda: max(1, len(client.nthreads())),
                partial(_wait_for_result, client),
            )
        except KilledWorker:
            raise UserError(
                "Several workers died on the same item, most likely at their memory or time limit."
                f" Raise the limit, and {RESUME_HINT}"
            ) from None
        except (ClosedClientError, CommClosedError, CancelledError):
            logging.disable(logging.ERROR)  # otherwise Dask logs a traceback as it closes
            raise UserError(
                f"The connection to the Dask scheduler was lost. Restart it, and {RESUME_HINT}"
            ) from None
        finally:
            if client.status == "running":
                executor.shutdown(wait=False)  # cancels the pending tasks


@cache
def get_client(address: str, slurm_job_count: str = "") -> Any:
    """Connect to the scheduler at `address` or, if it is empty, to a new Slurm cluster.

    One client, and one set of Slurm jobs, serves every job of this process.
    """
    from distributed import Client

    try:
        client = Client(address or _start_slurm_cluster(slurm_job_count), set_as_default=False)
    except (OSError, ValueError) as error:
        if not address:
            raise
        raise UserError(
            f"No Dask scheduler responds at {address} ({error}). Start it, correct"
            f" {SCHEDULER_VARIABLE}, or unset that variable to run on this machine."
        ) from None
    atexit.register(client.close)
    return client


def _start_slurm_cluster(job_count: str) -> Any:
    from phonoprobe.execution.slurm import submit_workers

    if not job_count.isdecimal() or int(job_count) < 1:
        raise UserError(f"{SLURM_VARIABLE} is {job_count!r}. Set it to a positive worker count.")
    return submit_workers(int(job_count))


def _wait_for_result(client: Any, future: Future[Any]) -> Any:
    """Return the result of `future`, checking the workers every `RESULT_TIMEOUT_SECONDS`."""
    while not wait([future], RESULT_TIMEOUT_SECONDS).done:
        if not client.nthreads():
            logger.warning(
                "Waiting for workers. If none is queued or starting, see their logs (slurm-*.out)."
            )
        if client.cluster:
            client.cluster.scale(len(client.cluster.worker_spec))  # resubmits jobs that ended
    return future.result()


def _run_verified_task(expected_source_hash: str, task: Callable[[], Any]) -> Any:
    if hash_library_sources() != expected_source_hash:
        raise UserError(
            "A Dask worker runs a different version of phonoprobe's code. Restart the workers in"
            " the environment of this checkout."
        )
    return task()
