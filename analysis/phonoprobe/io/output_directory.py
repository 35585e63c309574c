"""Write results to a user's directory without overwriting the user's own files."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from phonoprobe.errors import UserError, format_error_list

FILE_INDEX_NAME = ".phonoprobe-files.json"
SIGNATURE_BYTE_COUNT = 2**24  # covers a whole table, and enough of an array to identify it
DIRECTORY_SIGNATURE = "folder"  # part of the stored index format


def read_file_index(directory: Path) -> dict[str, str]:
    """Map each path that phonoprobe wrote in `directory` to its signature at that time."""
    index_path = directory / FILE_INDEX_NAME
    return json.loads(index_path.read_bytes()) if index_path.exists() else {}


def _compute_file_signature(path: Path) -> str:
    """Return the file's size and a checksum of its first `SIGNATURE_BYTE_COUNT` bytes."""
    if path.is_dir():
        return DIRECTORY_SIGNATURE
    with path.open("rb") as file:
        checksum = hashlib.sha256(file.read(SIGNATURE_BYTE_COUNT)).hexdigest()[:16]
    return f"{path.stat().st_size}-{checksum}"


class OutputDirectory:
    """A directory in which only unmodified files written by phonoprobe are replaced."""

    def __init__(self, path: Path, file_names: Iterable[str]) -> None:
        """Create `path`. Raise `UserError` if `file_names` or earlier results conflict in it."""
        if path.is_file():
            raise UserError(f"--out {path} is a file. Specify a directory.")
        self.path, self._index = path, read_file_index(path)
        self._raise_on_conflicts({*file_names, *self._index})
        path.mkdir(parents=True, exist_ok=True)

    def _raise_on_conflicts(self, file_names: Iterable[str]) -> None:
        """Raise `UserError` if a path in `file_names` exists and is untracked or modified."""
        paths = {name: self.path / name for name in file_names if (self.path / name).exists()}
        conflicts = [n for n in paths if self._index.get(n) != _compute_file_signature(paths[n])]
        if conflicts:
            raise UserError(
                f"{self.path} contains untracked or modified files that phonoprobe would overwrite."
                f" Move them, or choose another --out:\n{format_error_list(sorted(conflicts))}"
            )

    def _write_index(self, index: dict[str, str]) -> None:
        self._index = index
        (self.path / FILE_INDEX_NAME).write_text(json.dumps(index, indent=2, sort_keys=True))

    def register_subdirectory(self, name: str) -> Path:
        """Return the subdirectory `name`, recording that phonoprobe manages all of its content."""
        self._raise_on_conflicts([name])
        self._write_index(self._index | {name: DIRECTORY_SIGNATURE})
        return self.path / name

    def copy_files(self, files: Mapping[str, Path], move: bool = False) -> None:
        """Copy, or `move`, each source in `files` to the relative path that is its key."""
        self._raise_on_conflicts(files)
        for name in files:
            (self.path / name).unlink(missing_ok=True)
        self._write_index(self._index | {n: _compute_file_signature(files[n]) for n in files})
        for name, source in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.move if move else shutil.copyfile)(source, self.path / name)

    def remove_stale_files(self, *patterns: str) -> None:
        """Delete an earlier run's files that match the glob `patterns`."""
        stale_names = {name for name in self._index if any(map(Path(name).match, patterns))}
        self._raise_on_conflicts(stale_names)
        for name in stale_names:
            (self.path / name).unlink(missing_ok=True)
        self._write_index({name: self._index[name] for name in self._index.keys() - stale_names})
