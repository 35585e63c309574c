"""The stages of any profile, and their state according to dvc.lock.

DVC sees one profile at a time and counts absent embeddings as a change. Here, an absent output
matters only if it is durable (`persist: true` in dvc.yaml), so a pair stays current without its
embeddings or audio.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from phonoprobe.config.params import PARAMS_PATH, get_nested_value, load_yaml
from phonoprobe.config.profile import Profile
from phonoprobe.pipeline.matrices import build_matrices

LOCK_PATH = Path("dvc.lock")
create_md5 = partial(hashlib.md5, usedforsecurity=False)


def list_files(path: Path) -> list[Path]:
    """List the file `path`, or the files below the directory `path` that are not hidden."""
    if path.is_file():
        return [path]
    files = (file for file in path.rglob("*") if file.is_file())
    return sorted(file for file in files if "/." not in f"/{file.relative_to(path).as_posix()}")


def compute_checksum(path: Path) -> str:
    """Compute the MD5 that DVC records for a file or directory, without DVC's caches."""
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, create_md5).hexdigest()
    names = sorted(file.relative_to(path).as_posix() for file in list_files(path))
    entries = [{"md5": compute_checksum(path / name), "relpath": name} for name in names]
    return create_md5(json.dumps(entries).encode()).hexdigest() + ".dir"


@dataclass(frozen=True, eq=False)
class Stage:
    """A stage of dvc.yaml, with the values of its matrix `item` filled in."""

    name: str
    item: dict[str, str]
    definition: dict[str, Any]

    @property
    def group(self) -> str:
        """The name of the stage's definition, which is the same in public and private profiles."""
        return self.name.partition("@")[0].removesuffix("_private")

    @cached_property
    def dependencies(self) -> list[Path]:
        """The paths in `deps`."""
        return [Path(path) for path in self.definition.get("deps", ())]

    @cached_property
    def outputs(self) -> dict[Path, dict[str, Any]]:
        """The options of each output, metrics file and plot, by path."""
        entries = [e for key in ("outs", "metrics", "plots") for e in self.definition.get(key, ())]
        mappings: list[dict[str, Any]] = [{e: {}} if isinstance(e, str) else e for e in entries]
        return {Path(path): options for mapping in mappings for path, options in mapping.items()}

    @property
    def durable_outputs(self) -> list[Path]:
        """The scores and tables among `outputs`."""
        return [path for path, options in self.outputs.items() if options.get("persist")]


class StageGraph:
    """The stages of `profile`, and the outputs that connect them."""

    def __init__(self, profile: Profile) -> None:
        matrices = build_matrices(profile)
        stages = []
        for group, definition in load_yaml(Path("dvc.yaml"))["stages"].items():
            if "foreach" in definition:
                template = json.dumps(definition["do"])
                for key, item in get_nested_value(matrices, definition["foreach"][2:-1]).items():
                    text = re.sub(r"\$\{item\.(\w+)\}", partial(_get_item_value, item), template)
                    stages.append(Stage(f"{group}@{key}", item, json.loads(text)))
        self.stages = stages
        self.producers = {path: stage for stage in stages for path in stage.outputs}
        # Checksums of files that are regenerated before every run, in place of those on disk.
        self.pending_checksums: dict[Path, str] = {}
        self.reload()

    def reload(self) -> None:
        """Read dvc.lock and params.yaml again, and clear the cached checksums."""
        self._records = load_yaml(LOCK_PATH)["stages"] if LOCK_PATH.exists() else {}
        self._params = load_yaml(PARAMS_PATH)
        self._checksums: dict[Path, str] = {}

    def get_recorded_checksums(self, stage: Stage, key: str = "outs") -> dict[Path, str]:
        """Return the checksums that dvc.lock records for the `outs` or `deps` of `stage`."""
        entries = self._records.get(stage.name, {}).get(key, ())
        return {Path(entry["path"]): entry["md5"] for entry in entries}

    def find_upstream_outputs(self, stage: Stage) -> dict[Path, Stage]:
        """Return each output that `stage` reads wholly or in part, with its producer."""
        outputs = {}
        for dependency in stage.dependencies:
            if owner := self._find_enclosing_output(dependency):
                outputs[owner] = self.producers[owner]
            else:
                outputs |= {p: s for p, s in self.producers.items() if dependency in p.parents}
        return outputs

    def is_output_intact(self, path: Path) -> bool:
        """Return whether the output `path` exists with the checksum that dvc.lock records."""
        expected = self.get_recorded_checksums(self.producers[path]).get(path)
        return path.exists() and self._get_checksum(path) == expected

    def is_missing(self, stage: Stage) -> bool:
        """Return whether `stage` has never run, or one of its durable outputs is absent."""
        return stage.name not in self._records or not all(map(Path.exists, stage.durable_outputs))

    def is_outdated(self, stage: Stage) -> bool:
        """Return whether `stage` itself must run, assuming that upstream stages need not."""
        if self.is_missing(stage):
            return True
        record = self._records[stage.name]
        keys = stage.definition.get("params", ())
        return (
            record["cmd"] != stage.definition["cmd"]
            or record.get("params", {}).get(PARAMS_PATH.name, {})
            != {key: self._get_param(key) for key in keys}
            or self.get_recorded_checksums(stage, "deps")
            != {path: self._get_dependency_checksum(path) for path in stage.dependencies}
            or not all(map(self.is_output_intact, stage.durable_outputs))
        )

    def _get_param(self, key: str) -> Any:
        try:
            return get_nested_value(self._params, key)
        except KeyError:
            return None

    def _find_enclosing_output(self, path: Path) -> Path | None:
        return next((output for output in (path, *path.parents) if output in self.producers), None)

    def _get_dependency_checksum(self, path: Path) -> str | None:
        if path in self.pending_checksums:
            return self.pending_checksums[path]
        if producer := self.producers.get(path):
            return self.get_recorded_checksums(producer).get(path)
        return self._get_checksum(path)

    def _get_checksum(self, path: Path) -> str:
        if path not in self._checksums:
            self._checksums[path] = compute_checksum(path)
        return self._checksums[path]


def _get_item_value(item: dict[str, str], match: re.Match[str]) -> str:
    return json.dumps(item[match[1]])[1:-1]
