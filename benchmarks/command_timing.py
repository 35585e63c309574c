"""Run whole commands of this checkout or of the release, and measure their time and memory."""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil

from phonoprobe.config.params import PROJECT_DIRECTORY
from phonoprobe.corpora.readers import accent_archive
from phonoprobe.errors import UserError

RELEASE_COMMIT = "603f615"
POLL_INTERVAL_SECONDS = 0.5
MAX_ERROR_LENGTH = 2000


class Usage(NamedTuple):
    """The wall time of a command, and the peak memory of its processes."""

    seconds: float
    gigabytes: float


def clone_checkout(commit: str, directory: Path) -> Path:
    """Clone `commit` of this repository to `directory`, and return that."""
    subprocess.run(["git", "clone", "-q", "-n", PROJECT_DIRECTORY, directory], check=True)
    subprocess.run(["git", "-C", directory, "checkout", "-q", "--detach", commit], check=True)
    return directory


def run_command(command: Sequence[str | Path], checkout: Path = PROJECT_DIRECTORY) -> Usage:
    """Run `command` in `checkout`, with that checkout's library and this environment."""
    environment = os.environ | {"PYTHONPATH": str(checkout / "analysis")}
    environment.pop("PHONOPROBE_CODE_HASH", None)
    if prefix := environment.get("PHONOPROBE_INSIDE"):
        environment["PHONOPROBE_ENV"] = prefix  # so that `./run` builds no second environment
    start, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, cwd=checkout, env=environment, stdout=log, stderr=log)
        while process.returncode is None:
            peak_bytes = max(peak_bytes, _measure_memory(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_INTERVAL_SECONDS)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            raise UserError(f"{command} failed:\n{log.read()[-MAX_ERROR_LENGTH:]}")
    return Usage(seconds, peak_bytes / 1e9)


def _measure_memory(pid: int) -> int:
    """Sum the proportional set sizes of `pid` and its descendants, mapped files included."""
    with suppress(psutil.Error):
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        sizes = (process.memory_full_info() for process in processes)
        return sum(getattr(size, "pss", size.rss) for size in sizes)
    return 0  # a process exited meanwhile


def create_archive_subset(archive: Path, speaker_count: int, directory: Path) -> Path:
    """Link `speaker_count` random speakers of the Archive, half native and half Spanish-speaking.

    With more speakers than those two groups can supply, the result is `archive` itself.
    """
    rows = accent_archive.read_utterances(archive)
    groups = [rows[rows.first_language == language] for language in ("english", "spanish")]
    if speaker_count > 2 * min(map(len, groups)):
        return archive
    (directory / "recordings").mkdir(parents=True)
    for name in (accent_archive.TABLE_NAME, accent_archive.PASSAGE_NAME):
        (directory / name).symlink_to(archive / name)
    for path in pd.concat(g.audio.sample(speaker_count // 2, random_state=0) for g in groups):
        (directory / "recordings" / Path(path).name).symlink_to(path)
    return directory
