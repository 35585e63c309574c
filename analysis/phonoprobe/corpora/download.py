"""Download of the open corpora from pinned commits of their public Git repositories."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from pydantic import Field

from phonoprobe.config.params import Settings
from phonoprobe.corpora.readers import accent_archive
from phonoprobe.errors import UserError, format_error_list
from phonoprobe.io.git import GitError, list_commit_files, read_blob, run_git
from phonoprobe.io.text_files import read_delimited_table

logger = logging.getLogger(__name__)

LOCAL_CLONES_VARIABLE = "PHONOPROBE_SOURCES"
# Without this option, a local repository ignores --filter and sends every blob.
ALLOW_FILTER_OPTION = "--upload-pack=git -c uploadpack.allowFilter=true upload-pack"


class CorpusSize(Settings):
    """The size of a source's corpus, for cost estimates before it is downloaded."""

    speakers: int = Field(gt=0)
    utterances: int = Field(gt=0)
    hours: float = Field(gt=0)


class Source(Settings):
    """An entry of `sources` in params.yaml."""

    repository: str
    commit: str = Field(pattern="^[0-9a-f]{40}$")
    holds: CorpusSize | None = None


class PartialClone:
    """A blobless clone of one commit. Git verifies each fetched blob against the commit hash."""

    def __init__(self, source: Source, directory: Path) -> None:
        self._source, self._directory = source, directory
        self._origin = _find_local_clone(source.commit) or source.repository
        run_git(directory, "init", "--quiet", "--bare", "--template=", "--object-format=sha1")
        run_git(directory, "remote", "add", "--", "origin", self._origin)
        self._fetch_objects([source.commit], "--depth=1")
        self.blob_ids = list_commit_files(directory, source.commit)

    def _fetch_objects(self, object_ids: Iterable[str], *options: str) -> None:
        local_options = [ALLOW_FILTER_OPTION] if Path(self._origin).is_dir() else []
        try:
            run_git(
                self._directory, "-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet",
                "--no-tags", "--no-auto-gc", "--filter=blob:none", "--stdin", *local_options,
                *options, "origin", lines="\n".join(object_ids),
            )  # fmt: skip
        except GitError as error:
            raise UserError(
                f"Commit {self._source.commit} could not be fetched from {self._origin} ({error})."
                f" Check the connection, or set {LOCAL_CLONES_VARIABLE} to an intact clone of"
                f" {self._source.repository}."
            ) from None

    def export_files(self, destinations: dict[str, Path]) -> None:
        """Fetch the repository paths that are the keys of `destinations`, and write each file."""
        safe_paths = {path for path in destinations if ".." not in PurePosixPath(path).parts}
        if missing := sorted(destinations.keys() - (safe_paths & self.blob_ids.keys())):
            raise UserError(
                f"{self._source.repository} lacks these files at {self._source.commit}. Restore"
                f" `sources` in params.yaml, and data/speakers:\n{format_error_list(missing)}"
            )
        self._fetch_objects({self.blob_ids[path] for path in destinations})
        for path, destination in destinations.items():
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.write_bytes(read_blob(self._directory, self.blob_ids[path]))


def _find_local_clone(commit: str) -> str | None:
    """Return the first Git directory in `LOCAL_CLONES_VARIABLE` that contains `commit`."""
    for path in filter(None, os.environ.get(LOCAL_CLONES_VARIABLE, "").split(os.pathsep)):
        try:
            git_directory = os.fsdecode(run_git(Path(path), "rev-parse", "--absolute-git-dir"))
        except GitError as error:
            message = f"{LOCAL_CLONES_VARIABLE} contains {path}, which is not a Git clone: {error}"
            raise UserError(message) from None
        with suppress(GitError):
            run_git(Path(path), "cat-file", "-e", commit)
            return git_directory.rstrip("\n")
    return None


def _export_speechocean(split: str, clone: PartialClone, _: Path, root: Path) -> None:
    """Write the Kaldi directory of `split`, and the recordings that it lists, under `root`."""
    metadata = [path for path in clone.blob_ids if path.startswith(f"{split}/")]
    clone.export_files({path: root / path for path in ["README.md", f"{split}/wav.scp", *metadata]})
    recordings = (root / split / "wav.scp").read_text("utf-8").split()[1::2]
    clone.export_files({path: root / path for path in recordings})


def _export_accent_archive(clone: PartialClone, speakers_directory: Path, root: Path) -> None:
    """Write the listed speakers under the Archive's names. The repository has no speaker table."""
    table_path = speakers_directory / "speech-accent-archive.csv"
    destinations = {"transcript.txt": root / "reading-passage.txt"}
    for speaker in read_delimited_table(table_path, ["filename"]).filename:
        if not (match := re.fullmatch(r"([a-z]+)([0-9]+)", speaker)):
            raise UserError(f"{table_path} lists {speaker!r}. Use a filename such as korean10.")
        language, number = match.groups()
        path = f"recordings/{language}/{language}_{number:0>3}.wav"
        destinations[path] = root / "recordings" / f"{speaker}.wav"
    clone.export_files(destinations)
    (root / accent_archive.TABLE_NAME).write_bytes(table_path.read_bytes())


DOWNLOAD_RECIPES: dict[str, Callable[[PartialClone, Path, Path], None]] = {
    "speechocean762": partial(_export_speechocean, "test"),
    "speechocean762-train": partial(_export_speechocean, "train"),
    "speech-accent-archive": _export_accent_archive,
}


def download_corpus(
    corpus: str, source: Source, speakers_directory: Path, output_directory: Path
) -> None:
    """Create `output_directory` atomically. `speakers_directory` contains the speaker tables."""
    if corpus not in DOWNLOAD_RECIPES:
        raise UserError(f"{corpus} cannot be downloaded. These can: {', '.join(DOWNLOAD_RECIPES)}.")
    logger.info("Fetching %s", corpus)
    parent = output_directory.parent
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", f".{output_directory.name}-", parent) as path:
        root = Path(path, "corpus")
        DOWNLOAD_RECIPES[corpus](PartialClone(source, Path(path)), speakers_directory, root)
        root.rename(output_directory)
