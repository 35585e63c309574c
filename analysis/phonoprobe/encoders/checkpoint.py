"""Resolution of a model name to an exact checkpoint, on the model hub or in a directory."""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from phonoprobe.encoders import hub
from phonoprobe.errors import UserError

ADAPTER_CONFIG_FILE_NAME = "adapter_config.json"
# The names under which transformers saves weights, in its order of preference.
STANDARD_WEIGHTS_FILE_NAMES = (
    "model.safetensors", "model.safetensors.index.json",
    "pytorch_model.bin", "pytorch_model.bin.index.json",
)  # fmt: skip
# Files with the suffix of a weights file that do not hold the whole model.
AUXILIARY_FILE_PATTERN = re.compile(
    r"adapter|decoder\.|optimizer|scheduler|scaler|rng_state|training_args|.*-\d+-of-\d+\.|.*/"
)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's files.

    Attributes:
        model: The hub name or the directory.
        revision: A hub commit, or the checksum of a local directory and of its `base`.
        config: The content of config.json, or empty if there is none.
        files: The names of its own files.
        base: For a PEFT adapter that was saved without full weights, the model that it adapts.
        parent: For a `checkpoint-<step>` directory, the Trainer's output directory.
    """

    model: str
    revision: str
    config: dict[str, Any] = field(hash=False)
    files: tuple[str, ...]
    base: "Checkpoint | None" = None
    parent: "Checkpoint | None" = None

    def fetch_file(self, name: str) -> Path:
        """Return the local path of the file `name`, downloading it if necessary."""
        if name not in self.files:
            raise UserError(f"{self.model} has no {name}. Download or save it again.")
        if Path(self.model).is_dir():
            return Path(self.model) / name
        repository, _ = _split_model_name(self.model)
        try:
            return hub.download_file(repository, name, self.revision)
        except Exception as error:
            context = f"{name} of {self.model} is not cached"
            raise hub.create_download_error(context, error) from error

    def fetch_directory(
        self, names: Collection[str], optional_names: Collection[str] = ()
    ) -> Path | None:
        """Return the directory of the first of `self`, `parent` and `base` with any of `names`.

        Its files in `names` and `optional_names` are downloaded if necessary.
        """
        for source in filter(None, (self, self.parent, self.base)):
            if not set(names).isdisjoint(source.files):
                available_names = {*names, *optional_names}.intersection(source.files)
                paths = list(map(source.fetch_file, available_names))
                return paths[0].parent
        return None

    def read_json(self, name: str) -> Any:
        """Parse the JSON file `name`."""
        try:
            return json.loads(self.fetch_file(name).read_bytes())
        except ValueError as error:
            raise UserError(
                f"{name} of {self.model} is not JSON ({error}). Download or save it again."
            ) from None

    def list_weights_files(self) -> list[str]:
        """Return the standard file of the full model's weights, or else all other candidates."""
        return [name for name in STANDARD_WEIGHTS_FILE_NAMES if name in self.files][:1] or [
            name
            for name in self.files
            if name.endswith(hub.WEIGHTS_SUFFIXES) and not AUXILIARY_FILE_PATTERN.match(name)
        ]


def compute_directory_checksum(directory: Path) -> str:
    """Hash the names and content of the non-hidden files directly in `directory`."""
    hasher = hashlib.sha256()
    for name in hub.list_files(directory):
        with (directory / name).open("rb") as file:
            hasher.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return f"sha256-{hasher.hexdigest()[:24]}"


def find_checkpoint(model: str, revision: str | None = None) -> Checkpoint:
    """Resolve a directory, `owner/name` or `owner/name/file`, without downloading weights."""
    checkpoint, path = _resolve_files(model, revision), Path(model)
    if ADAPTER_CONFIG_FILE_NAME in checkpoint.files and not checkpoint.list_weights_files():
        base = find_base_checkpoint(checkpoint)
        config = checkpoint.config or base.config
        mapping = checkpoint.read_json(ADAPTER_CONFIG_FILE_NAME).get("auto_mapping") or {}
        if class_name := mapping.get("base_model_class"):  # its head may differ from the base's
            config = config | {"architectures": [class_name]}
        checkpoint = replace(checkpoint, config=config, base=base)
        if path.is_dir():
            digest = hashlib.sha256((checkpoint.revision + base.revision).encode()).hexdigest()
            checkpoint = replace(checkpoint, revision=f"sha256-{digest[:24]}")
    if not path.is_dir():
        return checkpoint
    if revision not in (None, checkpoint.revision):
        raise UserError(
            f"{model} has changed. Set its revision in params.yaml to {checkpoint.revision}."
        )
    if re.fullmatch(r"checkpoint-\d+", (path := path.resolve()).name):
        parent = Checkpoint(str(path.parent), "", {}, hub.list_files(path.parent))
        return replace(checkpoint, parent=parent)
    return checkpoint


def find_base_checkpoint(adapter: Checkpoint) -> Checkpoint:
    """Resolve the model that adapter_config.json names.

    A relative path is looked up in the working directory, and then in the adapter's ancestors.
    """
    settings = adapter.read_json(ADAPTER_CONFIG_FILE_NAME)
    name, directory = settings.get("base_model_name_or_path"), Path(adapter.model)
    try:
        if not name:
            raise UserError("It names none.")
        roots = [Path(), *directory.resolve().parents] if directory.is_dir() else []
        model = next((str(root / name) for root in roots if (root / name).is_dir()), name)
        base = _resolve_files(model, settings.get("revision"))
        if not base.list_weights_files():
            raise UserError(f"{model} has no model weights.")
    except UserError as error:
        raise UserError(
            f"{adapter.model} is a PEFT adapter whose base model cannot be loaded. {error} Set"
            f" base_model_name_or_path in its {ADAPTER_CONFIG_FILE_NAME}."
        ) from error
    return base


def _resolve_files(model: str, revision: str | None) -> Checkpoint:
    if Path(model).is_file():
        raise UserError(f"{model} is a file. Pass a directory that contains only this checkpoint.")
    if Path(model).is_dir():
        resolved, files = compute_directory_checksum(Path(model)), hub.list_files(Path(model))
    else:
        repository, file_name = _split_model_name(model)
        try:
            resolved, files = hub.query_repository(repository, revision)
            if file_name and file_name not in files:
                raise FileNotFoundError(f"{repository} has no {file_name}")
        except Exception as error:
            raise hub.create_download_error(f"{model!r} is not a directory", error) from error
        files = (file_name,) if file_name else files
    checkpoint = Checkpoint(model, resolved, {}, files)
    if "config.json" not in files:
        return checkpoint
    return replace(checkpoint, config=checkpoint.read_json("config.json"))


def _split_model_name(model: str) -> tuple[str, str]:
    """Return the repository and the file name, which may be empty."""
    parts = model.split("/")
    return "/".join(parts[:2]), "/".join(parts[2:])
