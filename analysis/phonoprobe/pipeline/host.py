"""Describe the commit and hardware of the current run, with no path or host name."""

import platform
import re
import shutil
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from phonoprobe.config.params import PROJECT_DIRECTORY
from phonoprobe.execution.dask_cluster import get_cluster_type
from phonoprobe.execution.parallel import get_worker_count
from phonoprobe.io.git import GitError, run_git

CODE_PATHS = ("analysis", "stages", "dvc.yaml")


def describe_run() -> dict[str, str]:
    """Return the commit, date, Python version and hardware."""
    facts = {
        "commit": describe_commit(PROJECT_DIRECTORY),
        "finished": f"{datetime.now(UTC):%Y-%m-%d}",
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _get_processor_name(),
        "cores": str(get_worker_count()),
        "memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "gpu": _get_gpu_names() or "none",
    }
    if cluster_type := get_cluster_type():
        facts["cluster"] = f"{cluster_type}; the hardware above is not that of its workers"
    return facts


def describe_commit(root: Path) -> str:
    """Return the commit of the checkout at `root`, and whether its code has uncommitted changes."""
    if (root / ".git").exists():  # an installed package may lie inside another repository
        with suppress(GitError):
            changes = run_git(root, "status", "--porcelain", "--", *CODE_PATHS)
            commit = run_git(root, "rev-parse", "HEAD").decode().strip()
            return f"{commit} with changes" if changes else commit
    return "not in Git"


def _get_processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = cpu_info.exists() and re.search(r"model name\s*: (.+)", cpu_info.read_text())
    return match[1] if match else platform.processor() or platform.machine()


def _get_gpu_names() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True)
    return "" if result.returncode else ", ".join(result.stdout.splitlines())
