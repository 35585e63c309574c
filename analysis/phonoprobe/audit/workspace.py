"""The work directory of an audit: its lock, and the cache of its steps."""

import hashlib
import inspect
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from phonoprobe.config.params import load_yaml
from phonoprobe.config.profile import EncoderEntry
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.selection import EmbeddingSettings
from phonoprobe.errors import UserError
from phonoprobe.execution.checkpointing import CODE_HASH_VARIABLE
from phonoprobe.pipeline.code_hashes import compute_code_hash
from phonoprobe.pipeline.paths import ProfilePaths

logger = logging.getLogger(__name__)


@contextmanager
def lock_workspace(work_directory: Path) -> Iterator[None]:
    """Lock `work_directory`, or raise `UserError` if another audit holds the lock."""
    try:
        lock = FileLock(work_directory / "lock").acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another audit is running in {work_directory.parent}. Wait until it finishes."
        ) from None
    with lock:
        yield


def hash_arguments(*arguments: object) -> str:
    """Hash each `Path` by the content of its files, and any other value by its `repr`.

    Embedding arrays are too large to read, so their modification time represents them.
    """
    hasher = hashlib.sha256()
    for argument in arguments:
        if not isinstance(argument, Path):
            hasher.update(repr(argument).encode())
            continue
        for file in filter(Path.is_file, [argument, *sorted(argument.rglob("*"))]):
            content = (
                b"%d" % file.stat().st_mtime_ns if file.suffix == ".npy" else file.read_bytes()
            )
            hasher.update(bytes(file.relative_to(argument)) + content)
    return hasher.hexdigest()


def hash_corpus(manifest: Manifest, reads_files: bool = True) -> str:
    """Hash the rows of `manifest`, and the size and modification time of the files they name."""
    files = filter(Path.is_file, manifest.list_files() if reads_files else [])
    signatures = [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)]
    tables = manifest.utterances, manifest.speakers, manifest.annotations
    return hash_arguments(*(table.to_csv() for table in tables if table is not None), signatures)


def _get_record_path(output_directory: Path) -> Path:
    return output_directory.with_name(f".{output_directory.name}.hash")


def run_cached_step(
    step: Callable[..., None],
    output_directory: Path,
    *arguments: object,
    description: str = "",
    hash_only: str = "",
    trust_unrecorded: bool = False,
    **unhashed_arguments: object,
) -> Path:
    """Call `step(directory, *arguments)` unless `output_directory` is current, and return it.

    The output is current if `arguments`, `hash_only` and the code are unchanged. The code is
    the source of `step` and the import closure of the imports inside it. The previous output is
    replaced only after `step` succeeds. With `trust_unrecorded`, an existing output that has no
    recorded hash counts as current. `description` is logged if the step runs.
    """
    code_hash = compute_code_hash(script=inspect.getsource(step).encode())
    step_hash = hash_arguments(code_hash, *arguments, hash_only)
    record_path = _get_record_path(output_directory)
    is_current = record_path.read_text() == step_hash if record_path.exists() else trust_unrecorded
    if not (is_current and output_directory.exists()):
        if description:
            logger.info("%s...", description)
        # The name is constant, so that a step finds the checkpoints of an interrupted run.
        staging_directory = output_directory.with_name(f".{output_directory.name}.new")
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.parent.mkdir(parents=True, exist_ok=True)
        with _set_code_hash(code_hash):
            step(staging_directory, *arguments, **unhashed_arguments)
        staging_directory.mkdir(exist_ok=True)
        record_path.write_text("")
        shutil.rmtree(output_directory, ignore_errors=True)
        staging_directory.rename(output_directory)
    record_path.write_text(step_hash)
    return output_directory


@contextmanager
def _set_code_hash(code_hash: str) -> Iterator[None]:
    """Export `code_hash`, so that checkpoints written by other code are not resumed."""
    previous_value = os.environ.get(CODE_HASH_VARIABLE)
    os.environ[CODE_HASH_VARIABLE] = code_hash
    try:
        yield
    finally:
        del os.environ[CODE_HASH_VARIABLE]
        if previous_value is not None:
            os.environ[CODE_HASH_VARIABLE] = previous_value


def has_current_dvc_embeddings(
    paths: ProfilePaths, pair: Path, entry: EncoderEntry, settings: EmbeddingSettings
) -> bool:
    """Return whether an audit that ran through DVC embedded the same inputs with these settings."""
    work_directory, (corpus, key) = paths.data.parents[1], pair.parts
    lock_path = work_directory / "dvc.lock"
    if not lock_path.exists() or _get_record_path(paths.embeddings / pair).exists():
        return False
    if not (stage := load_yaml(lock_path)["stages"].get(f"embed@audit-{corpus}-{key}")):
        return False
    params = stage["params"]["params.yaml"]
    return (
        EncoderEntry(**params[f"profiles.audit.encoders.{key}"]) == entry
        and EmbeddingSettings(**params["embedding"]) == settings
        and all(
            hashlib.md5((work_directory / dep["path"]).read_bytes()).hexdigest() == dep["md5"]
            for dep in stage["deps"]
            if dep["path"].startswith("data/")
        )
    )
