"""Run Git commands and read committed files."""

import os
import shutil
import subprocess
from pathlib import Path

from phonoprobe.errors import UserError

# Disable password prompts, and lazy fetches of single objects in a partial clone.
NONINTERACTIVE_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1"}
# Inside a Git hook, these variables refer to another repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class GitError(UserError):
    """Git is missing, or a command failed: the message is then the first line of its stderr."""


def run_git(directory: Path, *arguments: str, lines: str = "") -> bytes:
    """Run `git *arguments` in `directory` with `lines` on stdin, and return its stdout."""
    if not shutil.which("git"):
        raise GitError("Git is not installed. Install it, or run the command through ./run.")
    environment = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    result = subprocess.run(
        ["git", "-C", directory, *arguments],
        input=lines.encode(),
        capture_output=True,
        env=environment | NONINTERACTIVE_ENVIRONMENT,
    )
    if result.returncode:
        raise GitError(result.stderr.decode(errors="replace").strip().partition("\n")[0])
    return result.stdout


def list_commit_files(directory: Path, commit: str, *paths: str) -> dict[str, str]:
    """Map each file of `commit`, optionally restricted to `paths`, to its blob ID."""
    output = run_git(directory, "ls-tree", "-r", "-z", "--end-of-options", commit, *paths)
    entries = (entry.split("\t", 1) for entry in os.fsdecode(output).split("\0") if entry)
    return {path: metadata.split()[2] for metadata, path in entries}


def read_blob(directory: Path, blob_id: str) -> bytes:
    """Return the committed bytes of `blob_id`, without line-ending conversion."""
    return run_git(directory, "cat-file", "blob", blob_id)
