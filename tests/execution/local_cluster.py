"""A Dask scheduler and two worker processes on loopback."""

import os
import signal
import threading
import time
from contextlib import contextmanager

from distributed import Client, LocalCluster

LOOPBACK = "127.0.0.1"


@contextmanager
def open_local_cluster():
    """Yield a client of a two-worker cluster, which restarts a worker that is killed."""
    options = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "memory_limit": 0}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False}, **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):  # fmt: skip
        yield client


@contextmanager
def kill_busy_worker(client):
    """Send SIGKILL to one worker while it has a task, and assert that this happened."""
    client.wait_for_workers(2)
    pids, killed, stop_event = client.run(os.getpid), [], threading.Event()

    def kill_first_busy_worker():
        while not (killed or stop_event.is_set()):
            for address in [address for address, keys in client.processing().items() if keys][:1]:
                os.kill(pids[address], signal.SIGKILL)
                killed.append(address)
            time.sleep(0.002)

    watcher = threading.Thread(target=kill_first_busy_worker)
    watcher.start()
    try:
        yield
    finally:
        stop_event.set()
        watcher.join()
    assert killed
    assert killed[0] not in client.nthreads()
