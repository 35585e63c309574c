"""The runtime of the scripts in stages/: arguments, atomic outputs and their provenance."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import typer

from phonoprobe.config.params import read_params
from phonoprobe.config.profile import Profile
from phonoprobe.errors import UserError, exit_on_user_error
from phonoprobe.execution.executors import reduce_garbage_collection
from phonoprobe.execution.parallel import enable_progress_bar
from phonoprobe.pipeline.code_hashes import compute_code_hash
from phonoprobe.pipeline.paths import PROVENANCE_FILE_NAME, ProfilePaths

if TYPE_CHECKING:
    from phonoprobe.io.tables import TableSet


def run_stage(main: Callable[..., None]) -> None:
    """Call `main` with the command-line arguments."""
    reduce_garbage_collection()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["PHONOPROBE_CODE_HASH"] = compute_code_hash(script=Path(sys.argv[0]).read_bytes())
    logging.getLogger("phonoprobe").addHandler(logging.StreamHandler())
    logging.getLogger("phonoprobe").setLevel(logging.INFO)
    enable_progress_bar()
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    with exit_on_user_error():
        app()


def read_profile(name: str) -> Profile:
    """Read the profile `name` from params.yaml."""
    if name not in (names := read_params("profiles", dict)):
        raise UserError(f"params.yaml has no profile {name!r}. It has: {', '.join(names)}.")
    profile = read_params(f"profiles.{name}", Profile)
    if profile.name != name:  # the name selects the output directory
        raise UserError(f"profiles.{name}.name is {profile.name!r}. Set it to {name!r}.")
    return profile


def open_profile(name: str) -> ProfilePaths:
    """Return the paths of the profile `name`, and record that a stage has run in this checkout."""
    paths = ProfilePaths(Path(), name)
    if not paths.first_run_marker.exists():
        paths.data.mkdir(parents=True, exist_ok=True)
        paths.first_run_marker.touch()
    return paths


@contextmanager
def replace_outputs(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory whose entries replace those in `parent` if the block succeeds.

    Each file is replaced by a rename, so no failure or kill leaves a partial or missing file.
    """
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", ".", parent) as name:
        yield (staging_directory := Path(name))
        for entry in list(staging_directory.iterdir()):
            obsolete_paths = set((parent / entry.name).glob("*"))
            for source in list(entry.iterdir()) if entry.is_dir() else [entry]:
                destination = parent / source.relative_to(staging_directory)
                destination.parent.mkdir(exist_ok=True)
                obsolete_paths.discard(source.replace(destination))
            for path in obsolete_paths:
                path.unlink()


def save_tables(tables: "TableSet", directory: Path) -> None:
    """Replace the content of `directory` with `tables`."""
    with replace_outputs(directory.parent) as staging_directory:
        tables.save(staging_directory / directory.name)


@contextmanager
def replace_pair_output(directory: Path) -> Iterator[Path]:
    """Yield a directory that replaces `directory`, with a record of the code and hardware added."""
    from phonoprobe.pipeline.host import describe_run

    with replace_outputs(directory.parent) as staging_directory:
        (output_directory := staging_directory / directory.name).mkdir()
        yield output_directory
        record = {"step": Path(sys.argv[0]).stem, "code_hash": os.environ["PHONOPROBE_CODE_HASH"]}
        text = json.dumps(record | describe_run(), indent=2) + "\n"
        (output_directory / PROVENANCE_FILE_NAME).write_text(text)
