"""Build the pipeline configuration from the arguments of an audit."""

import logging
import math
import re
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from phonoprobe.audit.redaction import is_identifying
from phonoprobe.config.params import PARAMS_PATH, PROJECT_DIRECTORY, load_yaml, validate_params
from phonoprobe.config.profile import NO_FINETUNING, STUDIES, EncoderEntry, Name, Profile
from phonoprobe.corpora.labels import RelabelRule, find_column, normalize_label, relabel_speakers
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.encoders.checkpoint import find_checkpoint
from phonoprobe.errors import UserError
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.preflight.readiness import PreflightResult
from phonoprobe.studies.recognition.group_members import add_intersection_columns

if TYPE_CHECKING:
    from phonoprobe.encoders.custom import CustomEncoder

logger = logging.getLogger(__name__)

PROFILE_NAME = "audit"
MAX_DEFAULT_GROUP_COUNT = 30  # a column with more distinct values is compared only if requested


class AuditProfile(Profile):
    """The profile of an audit, which has no encoders if it scores only hypothesis columns."""

    encoders: dict[Name, EncoderEntry]


@dataclass(frozen=True)
class AuditRequest:
    """The arguments of `run_audit` that determine its configuration."""

    encoders: dict[str, EncoderEntry]
    by: str | Iterable[str] | None
    references: Mapping[str, str]
    probes: str | Iterable[str]
    aligner: str
    params_path: str | Path | None

    def build_configuration(self, layout: str, name: str, speakers: pd.DataFrame) -> Configuration:
        """Merge `params_path` over the defaults, and add a profile for the corpus `name`."""
        params = load_yaml(PROJECT_DIRECTORY / PARAMS_PATH)
        source = Path(self.params_path or PARAMS_PATH)
        overrides = (
            validate_params(load_yaml(source) or {}, dict, source) if self.params_path else {}
        )
        is_known = layout in params["corpora"]
        name = layout if is_known else _slugify_name(name, "corpus")
        params["corpora"] = {"own": params["corpora"][layout if is_known else "own"]}
        params = _merge_params(params, overrides)
        corpora = validate_params(params["corpora"], dict[str, dict], source, "corpora")
        if set(corpora) != {"own"}:
            raise UserError(f"In {source}, put the corpus settings under corpora.own.")
        section: dict[str, Any] = corpora["own"] | {"studies": STUDIES}
        labels = section["labels"]
        rules = validate_params(labels, dict[str, RelabelRule], source, "corpora.own.labels")
        speakers = relabel_speakers(speakers, rules)
        section["variables"] = self._select_variables(section["variables"], speakers)
        if self.probes:
            section["probes"] = _convert_to_list(self.probes)
        fields = {
            "name": PROFILE_NAME,
            "recordings": "data/raw",
            "generated": [],
            "downloaded": [],
            "corpora": [name],
            "aligner": self.aligner,
            "encoders": self.encoders,
            "finetuning": NO_FINETUNING,
        }
        profile = validate_params(fields, AuditProfile, source)
        params |= {"profiles": {PROFILE_NAME: profile}, "anchors": {}, "run": profile}
        return validate_params(params | {"corpora": {name: section}}, Configuration, source)

    def _select_variables(self, defaults: dict[str, Any], speakers: pd.DataFrame) -> dict[str, Any]:
        """Select `by`, else the columns in `defaults`, else every column with few, large groups."""
        requested = _convert_to_list(self.by or [])
        speakers = add_intersection_columns(speakers, requested)
        columns = speakers.columns.drop("speaker")
        names = requested or [name for name in defaults if find_column(columns, name)]
        if not names:
            names = [n for n in columns if 0 < speakers[n].nunique() <= MAX_DEFAULT_GROUP_COUNT]
            if skipped := [name for name in names if is_identifying(speakers[name])]:
                logger.warning("Not grouping by %s: the values could identify speakers.", skipped)
            names = [name for name in names if name not in skipped]
        names = [find_column(columns, name) or name for name in names]
        variables = {n: dict(defaults.get(find_column(defaults, n) or "") or {}) for n in names}
        if not isinstance(self.references, Mapping):
            raise UserError(f"reference must map columns to groups, not {self.references!r}.")
        for name, group in self.references.items():
            variable, column = find_column(variables, name), find_column(columns, name)
            groups = sorted(speakers[column].dropna().unique()) if column else []
            if variable is None or normalize_label(group) not in map(normalize_label, groups):
                choices = f"one of {', '.join(groups[:MAX_DEFAULT_GROUP_COUNT])}"
                raise UserError(
                    f"--reference {name}={group} is not a compared group. Write COLUMN=GROUP, with"
                    f" a column from --by and {choices if variable else 'a group'}."
                )
            variables[variable]["reference"] = group
        return variables


def resolve_encoders(
    encoders: object, preflight: PreflightResult
) -> "tuple[dict[str, EncoderEntry], dict[str, CustomEncoder]]":
    """Return the entry of each encoder, pinned to its revision, and the custom encoders, by key.

    A key does not depend on the other encoders, so that cached results are reused.
    """
    entries: dict[str, EncoderEntry] = {}
    custom_encoders = {}
    for encoder in [] if encoders is None else _convert_to_list(encoders):
        revision = None
        if isinstance(encoder, str | Path):
            title = str(Path(encoder))
            model = str(Path(encoder).resolve() if Path(encoder).is_dir() else encoder)
            with preflight.collect_errors():
                revision = find_checkpoint(model).revision
        else:
            from phonoprobe.encoders.custom import CustomEncoder  # imports torch

            if not isinstance(encoder, CustomEncoder):
                raise UserError(
                    f"encoders has {encoder!r}; expected a name, path or CustomEncoder."
                )
            model = title = encoder.name
            revision = "-".join([*encoder.load_encoder()[1].values(), encoder.architecture])
        key = f"{_slugify_name(Path(model).name, 'encoder')}-{zlib.crc32(model.encode()):08x}"
        entry = EncoderEntry(model=model, title=title, revision=revision)
        if entries.setdefault(key, entry).revision != revision:
            raise UserError(f"Two encoders are named {model!r}. Give each a distinct name.")
        if not isinstance(encoder, str | Path):
            custom_encoders[key] = encoder
    return entries, custom_encoders


def shorten_checkpoint_paths(labels: Iterable[str], other_names: Iterable[str]) -> dict[str, str]:
    """Map each label that is a path outside the working directory to its shortest unique suffix."""
    parts = {label: Path(label).parts for label in [*labels, *other_names]}
    names = {}
    for label in labels:
        if Path(label).is_absolute() or ".." in parts[label]:
            own = tuple(part for part in parts[label] if part not in (Path(label).anchor, ".."))
            others = [other for key, other in parts.items() if key != label]
            lengths = range(1, len(own) + 1)
            unique = (n for n in lengths if all(other[-n:] != own[-n:] for other in others))
            length = next(unique, 0)
            checksum = f"{Path(label).name}-{zlib.crc32(label.encode()):08x}"
            names[label] = "/".join(own[-length:]) if length else checksum
    return names


def find_hypothesis_columns(manifest: Manifest, names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to its column of `manifest.annotations`."""
    annotations = manifest.annotations
    available = [] if annotations is None else list(annotations.columns.drop("utterance"))
    columns = {
        name: name.casefold() if name.casefold() in available else find_column(available, name)
        for name in names
    }
    if missing := [repr(name) for name, column in columns.items() if column is None]:
        raise UserError(
            f"--hypothesis {', '.join(missing)} is not a column of the corpus table. Besides the"
            f" audio, speaker and reference text, it has: {', '.join(available) or 'none'}."
        )
    utterances = manifest.utterances
    if columns and len(utterances) and not (utterances.text != "").any():
        raise UserError(
            "--hypothesis needs reference transcripts. Add the column text, or give"
            " --column text=HEADER."
        )
    return {name: column for name, column in columns.items() if column}


def resolve_baseline(
    baseline: str | Path | None, max_regression: float | None, systems: Mapping[str, str]
) -> str | None:
    """Return the key of `systems` (labels and their published names) that `baseline` names."""
    if max_regression is not None and baseline is None:
        raise UserError("--max-regression needs --baseline, the system to compare with.")
    if max_regression is not None and not 0 <= max_regression < math.inf:
        raise UserError(f"--max-regression must be 0 or more points, not {max_regression}.")
    if baseline is None:
        return None
    name = str(Path(baseline))
    matches = [label for label in systems if str(baseline) == label or name == label] or [
        label
        for label, published in systems.items()
        if name.casefold() in (published.casefold(), Path(label).name.casefold())
    ]
    if len(matches) != 1:
        raise UserError(
            f"--baseline {str(baseline)!r} must name one of the audited systems:"
            f" {', '.join(systems.values())}."
        )
    if len(systems) == 1:
        raise UserError("--baseline needs a second --encoder or --hypothesis to compare with it.")
    return matches[0]


def _convert_to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _slugify_name(name: str, default: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60] or default


def _merge_params(base: Any, overrides: Any) -> Any:
    """Merge mappings recursively. A column's relabeling rule is replaced, not merged."""
    are_mappings = isinstance(base, dict) and isinstance(overrides, dict)
    if not are_mappings or base.keys() & {"bins", "merge"}:
        return overrides
    return base | {key: _merge_params(base.get(key), value) for key, value in overrides.items()}
