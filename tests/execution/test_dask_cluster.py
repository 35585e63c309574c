"""map_jobs on Dask workers on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import dask.config
import pandas as pd
import pytest

from phonoprobe.alignment import corpus_alignment
from phonoprobe.errors import UserError
from phonoprobe.execution import dask_cluster
from phonoprobe.execution.parallel import map_jobs
from phonoprobe.studies.fairness.speaker_groups import Variable
from tests.alignment.samples import SENTENCES, create_utterances, run_alignment
from tests.execution.local_cluster import LOOPBACK, kill_busy_worker, open_local_cluster
from tests.studies.fairness.simulated_study import SimulatedStudy, create_speakers

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def client():
    with open_local_cluster() as client:
        yield client
        dask_cluster.get_client(client.scheduler.address, "").close()


@pytest.fixture(autouse=True)
def separate_working_directory(tmp_path, monkeypatch):
    """A working directory other than the one that the workers started in."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PHONOPROBE_WORKERS", "1")


@pytest.fixture
def enable_cluster(client, monkeypatch):
    return lambda: monkeypatch.setenv(dask_cluster.SCHEDULER_VARIABLE, client.scheduler.address)


def assert_tables_equal(actual, expected):
    assert vars(actual).keys() == vars(expected).keys()
    for name, table in vars(expected).items():
        pd.testing.assert_frame_equal(getattr(actual, name), table, check_exact=True)


def test_map_jobs_loads_function_once_per_worker_in_working_directory(enable_cluster):
    enable_cluster()
    Path("word").write_text("here")
    calls = []

    def run_item(item):
        time.sleep(0.05)
        calls.append(item)
        return item, Path("word").read_text(), os.getpid(), len(calls)

    items = [(len, [n]) for n in range(20)]  # Dask would interpret these as tasks
    echoed, words, pids, counts = zip(*map_jobs(run_item, items, "Echo", cluster=True), strict=True)
    assert list(echoed) == items
    assert set(words) == {"here"}
    assert len(set(pids) - {os.getpid()}) == 2
    assert counts.count(1) == 2
    assert list(Path().iterdir()) == [Path("word")]


def test_map_jobs_runs_locally_without_cluster_flag(enable_cluster):
    enable_cluster()
    assert list(map_jobs(lambda _: os.getpid(), [0], "Small")) == [os.getpid()]


def test_map_jobs_propagates_user_error(enable_cluster):
    def run_item(item):
        raise UserError(f"Correct {item}.")

    enable_cluster()
    with pytest.raises(UserError, match=r"^Correct this\.$"):
        list(map_jobs(run_item, ["this", "that"], "Failing", cluster=True))


def test_map_jobs_rejects_workers_with_other_code(enable_cluster, monkeypatch):
    enable_cluster()
    monkeypatch.setattr(dask_cluster, "hash_library_sources", lambda: "another hash")
    with pytest.raises(UserError, match="Restart the workers"):
        list(map_jobs(abs, [1], "Stale", cluster=True))


def test_alignment_survives_killed_worker(client, enable_cluster, monkeypatch):
    monkeypatch.setattr(corpus_alignment, "SPHINX_BATCH_SECONDS", 1)
    utterances = create_utterances(Path(), *({"text": text} for text in SENTENCES))
    local = run_alignment(utterances, Path("local"))
    assert local.phones.utterance.nunique() == len(SENTENCES)
    enable_cluster()
    with kill_busy_worker(client):
        assert_tables_equal(run_alignment(utterances, Path("distributed")), local)


def test_probing_survives_killed_worker(client, enable_cluster):
    def run_probes(name):
        Path(name).mkdir()
        variables = {"fault": Variable(reference="base")}
        return SimulatedStudy(create_speakers(base=8, shift=8), variables, Path(name)).probes

    local = run_probes("local")
    assert len(local.speaker_f1)
    enable_cluster()
    with kill_busy_worker(client):
        assert_tables_equal(run_probes("distributed"), local)


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "tpc://127.0.0.1:{}"])
def test_get_client_reports_unreachable_scheduler(address, monkeypatch):
    with (
        socket.socket() as unlistening_socket,
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
    ):
        unlistening_socket.bind((LOOPBACK, 0))
        monkeypatch.setenv(
            dask_cluster.SCHEDULER_VARIABLE, address.format(unlistening_socket.getsockname()[1])
        )
        with pytest.raises(UserError, match=r"No Dask scheduler responds at t.*PHONOPROBE_SCHED"):
            list(map_jobs(abs, [1], "Connecting", cluster=True))


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({dask_cluster.SLURM_VARIABLE: "many"}, "positive worker count"),
        ({dask_cluster.SLURM_VARIABLE: "2", "PATH": ""}, "sbatch is not on PATH"),
        (
            {
                dask_cluster.SLURM_VARIABLE: "2",
                dask_cluster.SCHEDULER_VARIABLE: f"tcp://{LOOPBACK}:0",
            },
            "both set",
        ),
    ],
)
def test_map_jobs_rejects_invalid_cluster_variables(variables, message, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        list(map_jobs(abs, [1], "Unset", cluster=True))


def test_map_jobs_reports_lost_scheduler():
    script = """
import os, threading, time
from distributed import LocalCluster
from phonoprobe.errors import exit_on_user_error
from phonoprobe.execution.parallel import map_jobs

cluster = LocalCluster(
    n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0",
    scheduler_kwargs={"dashboard": False},
)
os.environ["PHONOPROBE_SCHEDULER"] = cluster.scheduler_address

def close_after_submission():
    while not cluster.scheduler.tasks:
        time.sleep(0.05)
    cluster.close()

threading.Thread(target=close_after_submission).start()
with exit_on_user_error():
    list(map_jobs(abs, [1], "Waiting", cluster=True))
"""
    environment = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode == 2
    assert "connection to the Dask scheduler was lost" in process.stderr
