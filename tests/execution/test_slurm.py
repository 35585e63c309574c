"""The Slurm cluster's options, and a run on loopback with stubs for sbatch and scancel."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dask.config
import pytest

from phonoprobe.errors import UserError
from phonoprobe.execution import slurm
from phonoprobe.execution.dask_cluster import SLURM_VARIABLE
from tests.execution.local_cluster import LOOPBACK

MAP_SCRIPT = """
from phonoprobe.errors import exit_on_user_error
from phonoprobe.execution.parallel import map_jobs

with exit_on_user_error():
    print(list(map_jobs(abs, [-1, -2, -3], "", cluster=True)))
"""
CONNECT_SCRIPT = """
import json, ssl
from pathlib import Path
from distributed import Client, Security
from phonoprobe.execution.dask_cluster import get_client

client = get_client("", "1")
address, certificate = client.scheduler.address, client.security.tls_ca_file

def can_connect(address, security):
    try:
        Client(address, security=security, timeout=2, set_as_default=False).close()
    except OSError:
        return False
    return True

class AnonymousSecurity(Security):
    def get_connection_args(self, role):
        context = ssl.create_default_context(cafile=certificate)
        context.check_hostname = False
        return {"ssl_context": context}

other = Security.temporary()
other.tls_ca_file = certificate  # trusts the scheduler, so only the scheduler can refuse
key_path = Path(client.security.tls_worker_key)
print(json.dumps({
    "same certificate": can_connect(address, client.security),
    "no certificate": can_connect(address, AnonymousSecurity()),
    "other certificate": can_connect(address, other),
    "no TLS": can_connect(address.replace("tls:", "tcp:"), None),
    "first client": client.status,
    "modes": [oct(path.stat().st_mode & 0o777) for path in (key_path.parent, key_path)],
}))
"""
SBATCH_STUB = """sed '$s/^/exec /' "$1" >job; bash job >log 2>&1 & echo $! | tee id"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    """A working directory whose path needs quoting in a job script."""
    (tmp_path / "a project").mkdir()
    monkeypatch.chdir(tmp_path / "a project")


def run_with_stub_slurm(script, sbatch_body):
    """Run `script` in a new process, in which `sbatch` is the shell script `sbatch_body`."""
    Path("bin").mkdir()
    stubs = {"sbatch": sbatch_body, "scancel": 'kill "$1"; echo "$1" >>cancelled'}
    for name, body in stubs.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
        Path("bin", name).chmod(0o755)
    environment = os.environ | {
        "PATH": f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}",
        "DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS": repr({"host": LOOPBACK}),
        "DASK_JOBQUEUE__SLURM__WORKER_EXTRA_ARGS": repr(["--host", LOOPBACK]),
        SLURM_VARIABLE: "1",
    }
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)


@pytest.mark.parametrize(
    ("settings", "gpu_directives"),
    [
        ({}, ["--gpus=1"]),
        ({"job-extra-directives": ["--gres=gpu:a100:1"]}, ["--gres=gpu:a100:1"]),
        ({"job-extra-directives": ["--constraint=gpu80"]}, ["--constraint=gpu80", "--gpus=1"]),
        ({"job-directives-skip": ["--gpus"]}, []),
    ],
)
def test_build_job_options_requests_one_worker_with_one_gpu(settings, gpu_directives):
    settings = settings | {"queue": "long", "cores": 4, "processes": 4, "memory": "32GiB"}
    with dask.config.set({f"jobqueue.slurm.{key}": value for key, value in settings.items()}):
        script = slurm.QuotingSlurmJob("tcp://scheduler", **slurm.build_job_options()).job_script()
    *lines, command = script.strip().splitlines()
    directives = [line.removeprefix("#SBATCH ") for line in lines]
    assert {"-p long", "-n 1", "--cpus-per-task=4", "--mem=32G"} <= set(directives)
    assert [line for line in directives if "gpu" in line] == gpu_directives
    assert command.startswith(f"{sys.executable} -m distributed.cli.dask_worker tcp://scheduler")
    assert "--nthreads 1" in command
    assert "--nworkers" not in command


def test_build_scheduler_options_requires_interface():
    settings = {"jobqueue.slurm.interface": None, "jobqueue.slurm.scheduler-options": {}}
    with dask.config.set(settings), pytest.raises(UserError, match="private network"):
        slurm.build_scheduler_options()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"distributed.comm.require-encryption": False}, {}),
        ({"jobqueue.slurm.scheduler-options": {"protocol": "tcp"}}, {}),
        ({"distributed.comm.tls.ca-file": "ca.pem"}, {"protocol": "tls://"}),
    ],
)
def test_build_security_options_honors_user_settings(settings, expected):
    with dask.config.set(settings):
        assert slurm.build_security_options() == expected
    assert not list(Path().iterdir())


def test_build_security_options_writes_to_shared_temp_directory(tmp_path):
    with dask.config.set({"jobqueue.slurm.shared-temp-directory": str(tmp_path)}):
        security = slurm.build_security_options()["security"]
    assert Path(security.tls_worker_key).parents[1] == tmp_path


@pytest.mark.integration
def test_submit_workers_starts_tls_worker_and_cleans_up_on_exit():
    process = run_with_stub_slurm(MAP_SCRIPT, SBATCH_STUB)
    assert (process.returncode, process.stdout) == (0, "[1, 2, 3]\n"), process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    assert f" tls://{LOOPBACK}:" in Path("job").read_text()
    assert "PRIVATE KEY" not in Path("job").read_text()
    assert f"Start worker at: tls://{LOOPBACK}:" in " ".join(Path("log").read_text().split())
    assert set(Path("cancelled").read_text().split()) == {Path("id").read_text().strip()}
    assert not list(Path().glob(".*"))


@pytest.mark.integration
def test_submit_workers_refuses_client_without_certificate():
    process = run_with_stub_slurm(CONNECT_SCRIPT, "sleep 170 >log 2>&1 & echo $!")
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == {
        "same certificate": True,
        "no certificate": False,
        "other certificate": False,
        "no TLS": False,
        "first client": "running",
        "modes": ["0o700", "0o600"],
    }


@pytest.mark.integration
def test_submit_workers_reports_sbatch_error():
    process = run_with_stub_slurm(MAP_SCRIPT, "echo 'invalid partition' >&2; exit 1")
    assert process.returncode == 2
    assert "invalid partition" in process.stderr
    assert "Traceback" not in process.stderr, process.stderr
