"""Dask workers as Slurm jobs, configured by `jobqueue.slurm` in Dask's configuration."""

import atexit
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import dask.config
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Security, Status

from phonoprobe.errors import UserError
from phonoprobe.execution import tls_sockets

GPU_DIRECTIVE_PATTERN = re.compile(r"--gpus|--gres.*gpu|^-G")
DASHBOARD_ADDRESS = "127.0.0.1:0"  # Dask always serves HTTP status routes: bind them to loopback
# Slurm enforces the memory limit. Dask would count memory-mapped embeddings and pause the worker.
WORKER_ARGUMENTS = [
    "--memory-limit", "0", "--no-dashboard", "--dashboard-address", DASHBOARD_ADDRESS,
    "--preload", tls_sockets.__name__, "--preload-nanny", tls_sockets.__name__,
]  # fmt: skip


class QuotingSlurmJob(SLURMJob):
    """A job whose script quotes the paths of the TLS files, which dask-jobqueue does not."""

    def __init__(self, *args: Any, security: Any = None, **options: Any) -> None:
        if security:
            options["worker_extra_args"] = [
                *options["worker_extra_args"],
                shlex.quote(f"--tls-ca-file={security.tls_ca_file}"),
                shlex.quote(f"--tls-cert={security.tls_worker_cert}"),
                shlex.quote(f"--tls-key={security.tls_worker_key}"),
            ]
        super().__init__(*args, **options)


def submit_workers(job_count: int) -> SLURMCluster:
    """Return a cluster of `job_count` Slurm jobs, which are cancelled when this process exits."""
    if not shutil.which("sbatch"):
        raise UserError("sbatch is not on PATH. Use a Slurm login node, or unset PHONOPROBE_SLURM.")
    tls_sockets.dask_setup()
    try:
        cluster = SLURMCluster(
            job_cls=QuotingSlurmJob,  # type: ignore[arg-type]
            scheduler_options=build_scheduler_options(),
            **build_security_options(),
            **build_job_options(),
        )
        atexit.register(cluster.close)
        _submit_jobs(cluster, job_count)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            "The Slurm jobs were not submitted. Correct jobqueue.slurm in Dask's configuration"
            f" (docs/speed.md):\n{error}"
        ) from None
    return cluster


def _submit_jobs(cluster: SLURMCluster, job_count: int) -> None:
    """Submit the jobs, raising if sbatch fails. `cluster.scale` would only log the failure."""
    for _ in range(job_count):
        cluster.worker_spec.update(cluster.new_worker_spec())
    try:
        cluster.sync(lambda: cluster)
    except RuntimeError:
        for job in cluster.workers.values():
            job.status = Status.failed  # otherwise `cluster.close` fails an assertion
        raise


def _get_setting(name: str) -> Any:
    return dask.config.get(f"jobqueue.slurm.{name}")


def build_scheduler_options() -> dict[str, Any]:
    """Return the scheduler's options. The user must choose the interface that it listens on."""
    options = _get_setting("scheduler-options")
    if not (_get_setting("interface") or {"host", "interface"} & set(options)):
        raise UserError(
            "A Dask scheduler runs code under your account, so it has no default interface. Set"
            " jobqueue.slurm.interface to the cluster's private network (docs/speed.md)."
        )
    return {"dashboard": False, "dashboard_address": DASHBOARD_ADDRESS} | options


def build_security_options() -> dict[str, Any]:
    """Return the cluster's TLS options: a temporary certificate, unless the user set their own.

    The certificate and key are written to a directory that only the user can read, and that is
    removed when this process exits. The job script holds only their paths.
    """
    scheduler_options = _get_setting("scheduler-options")
    if (
        dask.config.get("distributed.comm.require-encryption") is False
        or not scheduler_options.get("protocol", "tls").startswith("tls")
        or "security" in scheduler_options
    ):
        return {}
    if dask.config.get("distributed.comm.tls.ca-file"):
        return {"protocol": "tls://"}  # each process reads the user's files from the configuration
    shared_directory = Path(os.path.expandvars(_get_setting("shared-temp-directory") or "."))
    directory = Path(mkdtemp(".partial", ".tls-", shared_directory.expanduser().absolute()))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    credentials, paths = Security.temporary(), {"tls_ca_file": str(directory / "cert.pem")}
    for name, pem in {"cert": credentials.tls_ca_file, "key": credentials.tls_worker_key}.items():
        path = directory / f"{name}.pem"
        path.touch(0o600)
        path.write_text(pem)
        paths |= {f"tls_{role}_{name}": str(path) for role in ("client", "scheduler", "worker")}
    return {"security": Security(require_encryption=True, **paths)}


def build_job_options() -> dict[str, Any]:
    """Return the options of one single-threaded worker, with one GPU unless GPUs are configured."""
    directives = _get_setting("job-extra-directives")
    skipped_directives = _get_setting("job-directives-skip")
    if not any(map(GPU_DIRECTIVE_PATTERN.search, [*directives, *skipped_directives])):
        directives = [*directives, "--gpus=1"]
    return {
        "cores": 1,
        "processes": 1,
        "job_cpu": _get_setting("job-cpu") or _get_setting("cores"),
        "memory": _get_setting("memory") or "16GiB",
        "python": _get_setting("python") or shlex.quote(sys.executable),
        "job_extra_directives": directives,
        "worker_extra_args": [*WORKER_ARGUMENTS, *_get_setting("worker-extra-args")],
    }
