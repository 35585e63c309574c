"""Tables of what produced a profile's results, with no path or host name."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from phonoprobe.io.tables import Tables, read_csv
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.host import describe_run
from phonoprobe.pipeline.paths import PROVENANCE_FILE_NAME, ProfilePaths

PAIR_FACTS = ("step", "code_hash", "commit", "finished", "processor", "cores", "gpu")


def build_provenance_tables(configuration: Configuration, paths: ProfilePaths) -> Tables:
    """Build the tables `run`, `packages`, `parameters`, `encoders`, `corpora` and `pairs`."""
    encoders = read_csv(paths.results / "inputs" / "encoders.csv")
    encoders["encoder"] = encoders.encoder.map(_strip_directories)
    parameters = _flatten_params(_select_profile_params(configuration))
    tables = {
        "run": pd.DataFrame(describe_run().items(), columns=["fact", "value"]),
        "packages": pd.DataFrame(_iter_package_versions(), columns=["package", "version"]),
        "parameters": pd.DataFrame(parameters, columns=["key", "value"]),
        "encoders": encoders[["encoder", "revision", "precision"]],
        "corpora": pd.DataFrame(_iter_corpus_records(configuration, paths)),
        "pairs": pd.DataFrame(_iter_pair_records(configuration, paths)),
    }
    return {name: table for name, table in tables.items() if len(table)}


def _iter_package_versions() -> Iterator[tuple[str, str]]:
    """Yield the installed requirements, including those of every extra except `test`."""
    lines = [line for line in metadata.requires("phonoprobe") or () if "'test'" not in line]
    for name in sorted({"phonoprobe", *(re.split(r"[^\w.-]", line)[0] for line in lines)}):
        with suppress(metadata.PackageNotFoundError):
            yield name, metadata.version(name)


def _select_profile_params(configuration: Configuration) -> dict[str, Any]:
    """Return params.yaml without the other profiles and their corpora."""
    profile = configuration.run
    selection: dict[str, Any] = {
        "profiles": {profile.name},
        "corpora": set(profile.corpora),
        "sources": set(profile.downloaded),
    }
    sections: dict[str, Any] = dict.fromkeys(Configuration.model_fields, True)
    del sections["anchors"], sections["run"]
    return configuration.model_dump(mode="json", include=sections | selection, exclude_unset=True)


def _flatten_params(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _flatten_params(value, f"{prefix}{key}.")
        elif key != "obtain":
            yield f"{prefix}{key}", json.dumps(_strip_directories(value), ensure_ascii=False)


def _strip_directories(value: Any) -> Any:
    """Reduce an absolute path to its last component, and return any other `value` unchanged."""
    return Path(value).name if isinstance(value, str) and value.startswith(("/", "~")) else value


def _iter_corpus_records(
    configuration: Configuration, paths: ProfilePaths
) -> Iterator[dict[str, str]]:
    """Yield a checksum of each corpus's recordings, independent of their names and order."""
    profile = configuration.run
    directories = [paths.manifests / corpus for corpus in profile.corpora]
    directories += [paths.training_manifests / corpus for corpus in profile.finetuning.train_on]
    for directory in directories:
        checksums = pd.read_parquet(directory / "utterances.parquet", columns=["checksum"]).checksum
        corpus = directory.name
        source = configuration.sources[corpus] if corpus in profile.downloaded else None
        yield {
            "corpus": corpus,
            "checksum": hashlib.sha256("".join(sorted(set(checksums))).encode()).hexdigest(),
            "source": _strip_directories(source.repository) if source else "",
            "commit": source.commit if source else "",
        }


def _iter_pair_records(
    configuration: Configuration, paths: ProfilePaths
) -> Iterator[dict[str, str]]:
    """Yield the record that each stage of each pair stored beside its scores."""
    roots = (paths.metadata, paths.probes, paths.knn, paths.fingerprint, paths.manipulation)
    for corpus, encoder, _ in configuration.pairs:
        for root in roots:
            if (path := root / corpus / encoder / PROVENANCE_FILE_NAME).exists():
                record = json.loads(path.read_bytes())
                yield {"corpus": corpus, "encoder": encoder} | {k: record[k] for k in PAIR_FACTS}
