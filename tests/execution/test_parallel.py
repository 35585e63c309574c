"""map_jobs backend the local backends."""

import logging
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from phonoprobe.errors import UserError
from phonoprobe.execution import parallel
from phonoprobe.execution.executors import open_process_pool
from phonoprobe.execution.parallel import MAX_PENDING_PER_WORKER, map_jobs

BACKENDS = ["serial", "threads", "processes"]


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setenv("PHONOPROBE_WORKERS", "2")


@pytest.mark.parametrize("backend", BACKENDS)
def test_map_jobs_yields_in_order_single_threaded_in_working_directory(
    backend, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("offset").write_text("100")

    def run_item(n):
        time.sleep(0.01 * (n % 3 == 0))
        thread_counts = {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        }
        return np.add(n, int(Path("offset").read_text())), thread_counts

    assert list(map_jobs(run_item, range(12), "Adding", backend)) == [
        (100 + n, {1}) for n in range(12)
    ]


def test_map_jobs_bounds_pending_items():
    started, queue_full = [], threading.Event()

    def run_item(n):
        started.append(n)
        if len(started) == 2 * MAX_PENDING_PER_WORKER:
            queue_full.set()
        if n == 0:
            assert queue_full.wait(30)  # the other worker continues up to the limit
            time.sleep(0.2)
        return len(started)

    assert next(map_jobs(run_item, range(1000), "Waiting")) == 2 * MAX_PENDING_PER_WORKER


@pytest.mark.integration
def test_map_jobs_keeps_worker_whose_memory_grows():
    allocations = []

    def run_item(n):
        allocations.append(np.ones(400_000_000 * (len(allocations) == 1), np.uint8))
        time.sleep(0.6)
        return os.getpid()

    assert len(set(map_jobs(run_item, range(10), "Growing", "processes"))) == 2


def test_map_jobs_loads_function_once_per_process():
    calls = []

    def run_item(n):
        calls.append(n)
        return os.getpid(), len(calls)

    results = list(map_jobs(run_item, range(20), "Counting", "processes"))
    assert os.getpid() not in dict(results)
    assert sum(dict(results).values()) == 20


@pytest.mark.parametrize("backend", BACKENDS)
def test_map_jobs_raises_after_earlier_results(backend):
    def run_item(n):
        if n == 3:
            raise UserError("Correct item 3.")
        return n

    results = []
    with pytest.raises(UserError, match=r"^Correct item 3\.$"):
        results.extend(map_jobs(run_item, range(50), "Failing", backend))
    assert results == [0, 1, 2]


def test_map_jobs_reports_dead_process():
    with pytest.raises(UserError, match="PHONOPROBE_WORKERS below 2"):
        list(map_jobs(os._exit, [1, 1], "Dying", "processes"))


def test_map_jobs_imports_no_heavy_module_by_default():
    script = (
        "import sys; from phonoprobe.execution.parallel import map_jobs;"
        "import phonoprobe.pipeline.stage;"
        "print(list(map_jobs(abs, [-1, -2], '', cluster=True)),"
        " {'dask', 'distributed', 'joblib', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1, 2] set()\n"


def test_open_process_pool_aborts_cleanly_with_unsent_task(monkeypatch):
    thread_exceptions, blocked = [], threading.Event()
    monkeypatch.setattr(threading, "excepthook", thread_exceptions.append)

    def block_manager_thread(_):  # runs in the thread that sends tasks to the workers
        blocked.set()
        time.sleep(1)

    with pytest.raises(UserError), open_process_pool(time.sleep, 2) as pool:
        pool.executor.submit(pool.create_task(0.5)).add_done_callback(block_manager_thread)
        assert blocked.wait(60)
        pool.executor.submit(pool.create_task(0))
        raise UserError("Correct it.")
    assert thread_exceptions == []


def test_map_jobs_aborts_running_processes_on_error():
    def run_item(n):
        time.sleep(120 if n else 0.5)
        raise UserError("Correct item 0.")

    start_time = time.monotonic()
    with pytest.raises(UserError):
        list(map_jobs(run_item, range(8), "Failing", "processes"))
    assert time.monotonic() - start_time < 60
    assert list(map_jobs(abs, [-1, -2], "Recovering", "processes")) == [1, 2]


def test_map_jobs_runs_unguarded_script_once_and_leaves_no_orphans(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, signal\n"
        "from phonoprobe.execution.parallel import map_jobs\n"
        "print(list(map_jobs(lambda f: f(), [lambda: 1, lambda: 2], '', 'processes')))\n"
        "os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    # The workers inherit stdout, so the pipe reaches end-of-file only after they have exited.
    process = subprocess.run([sys.executable, "-u", script], capture_output=True, timeout=60)
    assert process.stdout == b"[1, 2]\n"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_enable_progress_bar_replaces_log_only_on_terminal(is_terminal, monkeypatch, caplog):
    monkeypatch.setattr(parallel, "LOG_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(parallel, "_track_progress", parallel._track_progress)  # restored after
    monkeypatch.setattr(parallel.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(parallel.logger, "propagate", False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    caplog.set_level(logging.INFO, parallel.logger.name)
    parallel.enable_progress_bar()
    assert list(map_jobs(abs, [-1, -2], "Counting")) == [1, 2]
    assert caplog.messages == ([] if is_terminal else ["Counting: 1 of 2", "Counting: 2 of 2"])


def test_map_jobs_counts_item_sizes_in_progress(monkeypatch, caplog):
    monkeypatch.setattr(parallel, "LOG_INTERVAL_SECONDS", -1)
    with caplog.at_level("INFO"):
        results = parallel.map_jobs(len, ["abc", "de"], "Letters", "serial", item_sizes=[3, 2])
        assert list(results) == [3, 2]
    assert caplog.messages[-1] == "Letters: 5 of 5"
