"""Run DVC on any profile, whichever one params.yaml selects."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from phonoprobe.config.params import read_params
from phonoprobe.config.profile import Profile
from phonoprobe.errors import UserError
from phonoprobe.pipeline.matrices import (
    PROFILE_VARIABLE,
    write_code_hashes,
    write_matrices,
)
from phonoprobe.pipeline.paths import ProfilePaths
from phonoprobe.pipeline.stage import read_profile

if TYPE_CHECKING:
    from dvc.repo import Repo


@contextmanager
def select_profile(profile: Profile) -> Iterator[None]:
    """Make `profile` the one that DVC sees, and restore the one in params.yaml afterwards.

    DVC's checkout deletes every output that it once linked and no longer sees. A separate state
    directory for each profile keeps it from deleting the outputs of the others.
    """
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ["DVC_SITE_CACHE_DIR"] = str(cache_home / "phonoprobe" / "dvc" / profile.name)
    is_active = profile.name == read_params("run.name", str)
    if not is_active:
        os.environ[PROFILE_VARIABLE] = profile.name
    write_code_hashes()
    ProfilePaths(Path(), profile.name).create_optional_directories()
    write_matrices(profile)
    try:
        yield
    finally:
        if not is_active:
            del os.environ[PROFILE_VARIABLE]
            write_matrices(read_profile(read_params("run.name", str)))


@contextmanager
def open_repository(profile: Profile) -> Iterator["Repo"]:
    """Open the DVC repository in the working directory, with `profile` selected."""
    from dvc.exceptions import DvcException, ReproductionError
    from dvc.repo import Repo

    with select_profile(profile), Repo() as repository:
        repository.scm_context.quiet = True
        try:
            yield repository
        except ReproductionError as error:  # the stage has printed its own message
            logging.getLogger(__name__).warning("Stopped: %s", error.__cause__)
            raise SystemExit(2) from None
        except DvcException as error:
            raise UserError(
                f"{error} ({error.__cause__})" if error.__cause__ else str(error)
            ) from None


def find_store_error(repository: "Repo") -> str:
    """Return why the default remote cannot be used, or "" if it may be."""
    remote = repository.config["remote"].get(repository.config["core"].get("remote"), {})
    if not (url := remote.get("url")):
        return "No store is configured."
    return "" if "://" in url or Path(url).is_dir() else f"There is no store at {url}."
