"""Derive the stage matrices of a profile from params.yaml.

DVC can form the product of two lists but cannot filter it, and cannot interpolate `cache:`. So
dvc.yaml iterates over matrices.yaml, which lists only the stages that have work to do, under
`public` (scores in Git) or `private` (scores in the DVC cache).
"""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from phonoprobe.config.params import read_params
from phonoprobe.config.profile import Pair, Profile, Study
from phonoprobe.errors import UserError
from phonoprobe.pipeline.code_hashes import build_code_hash_files
from phonoprobe.pipeline.paths import (
    CODE_HASH_DIRECTORY,
    DATA_DIRECTORY,
    REFERENCE_PEAKS_PATH,
    REFERENCE_PROFILE,
    ProfilePaths,
)

MATRICES_PATH = Path("matrices.yaml")
STAGE_SCRIPT_DIRECTORY = Path("stages")
PROFILE_VARIABLE = "PHONOPROBE_PROFILE"
GENERATED_HEADER = "# Generated from params.yaml by ./run. Do not edit.\n"
STALE_MATRICES_MESSAGE = (
    "DVC loaded a matrices.yaml that was older than params.yaml. It has been regenerated, so run"
    " the same command again. `./run dvc …` regenerates it beforehand."
)
# In a public profile, Git still ignores these outputs.
UNTRACKED_OUTPUTS = ("checked", "recordings", "embeddings", "checkpoints")

Matrix = dict[str, dict[str, str]]


def get_active_profile_name() -> str:
    """Return the profile that `./run` selected for this command, or else `run` in params.yaml."""
    return os.environ.get(PROFILE_VARIABLE) or read_params("run.name", str)


def read_pairs(profile: Profile) -> list[Pair]:
    """List the pairs of `profile`, with each corpus's studies from params.yaml."""
    studies = {c: read_params(f"corpora.{c}.studies", list[Study]) for c in profile.corpora}
    return profile.list_pairs(studies)


def _format_probe_options(corpus: str) -> str:
    """Format the optional key `probes`, which cannot be a `params` dependency, as options."""
    columns = read_params(f"corpora.{corpus}", dict).get("probes", ())
    return "".join(f" --probe={shlex.quote(str(column))}" for column in columns)


def build_matrices(profile: Profile) -> dict[str, dict[str, Matrix]]:
    """Return the items of every matrix, by the part of the stage name that follows the `@`."""
    paths, grid, pairs = ProfilePaths(Path(), profile.name), profile.finetuning, read_pairs(profile)

    def build_matrix(items: list[dict[str, str]]) -> Matrix:
        items = [{"p": profile.name} | item for item in items]
        matrix = {"-".join(item[key] for key in "pcer" if key in item): item for item in items}
        if len({repr(item) for item in items}) > len(matrix):
            raise UserError(f"Two pairs of {profile.name} have one name. Rename an encoder.")
        return matrix

    def build_corpus_matrix(corpora: list[str], listings: Path | None = None) -> Matrix:
        """`source` is the dependency that represents the corpus: its listing, if it is linked."""
        roots = {c: listings for c in profile.linked_corpora if listings}
        return build_matrix(
            [{"c": c, "source": str(roots.get(c, profile.recordings) / c)} for c in corpora]
        )

    def build_study_matrices(study: Study) -> dict[str, Matrix]:
        selected = [pair for pair in pairs if study in pair.studies]
        corpora = {pair.corpus: {"c": pair.corpus} for pair in selected}
        items = [{"c": c, "e": e} for c, e, _ in selected if e in profile.encoders]
        if study == "fingerprint":
            for item in (*corpora.values(), *items):
                item["options"] = _format_probe_options(item["c"])
                if layer_count := profile.mlp_layers.get(item.get("e", "")):
                    item["options"] += f" --mlp-layers {layer_count}"
        return {
            f"{study}_corpora": build_matrix(list(corpora.values())),
            f"{study}_pairs": build_matrix(items),
        }

    runs = [{"e": base, "r": run} for base, run in profile.variants.values()]
    embedded = [
        # Of a corpus's tables of rows, only base encoders and variants need the manipulation's.
        {"c": c, "e": e, "rows": c if profile.has_variants(c, e) else f"{c}/studies.parquet"}
        for c, e, _ in pairs
        if e in profile.encoders
    ]
    embedded_corpora = []
    for corpus in dict.fromkeys(pair.corpus for pair in pairs):
        studies = sorted(
            {study for pair in pairs if pair.corpus == corpus for study in pair.studies}
        )
        options = "".join(f" --study {study}" for study in studies) + _format_probe_options(corpus)
        design = "groups" if "fairness" in studies else "alignments"
        embedded_corpora.append({"c": corpus, "design": design, "options": options})
    is_reference = profile.name == REFERENCE_PROFILE
    # The profile that writes the reference peaks cannot also depend on them.
    reference = (
        REFERENCE_PEAKS_PATH.with_name("README.md") if is_reference else REFERENCE_PEAKS_PATH
    )
    scored = {
        "profile": build_matrix([{"reference": str(reference)}]),
        "corpora": build_corpus_matrix(profile.corpora, paths.listings),
        "embedded_corpora": build_matrix(embedded_corpora),
        "pairs": build_matrix(embedded),
        **build_study_matrices("fairness"),
        **build_study_matrices("fingerprint"),
        "finetuning": build_matrix([{}] if runs else []),
        "training_corpora": build_corpus_matrix(grid.train_on, paths.training_listings),
        "base_encoders": build_matrix([{"e": encoder} for encoder in grid.encoders]),
        "runs": build_matrix(runs),
        "variants": build_matrix([{"c": c} | run for c in grid.evaluate_on for run in runs]),
    }
    unscored = {
        "profile": scored["profile"],
        "reference": build_matrix([{}] if is_reference and scored["fingerprint_pairs"] else []),
        "generated": build_corpus_matrix(profile.generated),
        "downloaded": build_corpus_matrix(profile.downloaded),
        "linked": build_corpus_matrix([c for c in profile.corpora if c in profile.linked_corpora]),
        "linked_training": build_corpus_matrix(
            [corpus for corpus in grid.train_on if corpus in profile.linked_corpora]
        ),
    }
    empty: dict[str, Matrix] = {name: {} for name in scored}
    public, private = (scored, empty) if profile.public else (empty, scored)
    return {"any": unscored, "public": public, "private": private}


def _format_matrices(value: dict[str, Any], indent: str = "") -> str:
    """Format nested matrices as YAML with one item per line."""
    lines = []
    for key, child in value.items():
        if any(isinstance(grandchild, dict) for grandchild in child.values()):
            lines.append(f"{indent}{key}:\n{_format_matrices(child, indent + '  ')}")
        else:
            lines.append(f"{indent}{key}: {json.dumps(child)}\n")
    return "".join(lines)


def _format_ignore_rules() -> str:
    """Format the rules that let the scores and tables of public profiles into Git."""
    rules = ["/results/*"]
    for name, profile in read_params("profiles", dict[str, dict]).items():
        if profile.get("public"):
            rules += [f"!/results/{name}/", f"!/{name}/"]
            rules += [f"/{name}/{output}" for output in UNTRACKED_OUTPUTS]
    return "".join(f"{rule}\n" for rule in rules)


def _write_if_changed(path: Path, text: str) -> bool:
    is_changed = not path.exists() or path.read_text() != text
    if is_changed:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return is_changed


def write_code_hashes() -> None:
    """Write the hash file of each stage script."""
    for name, text in build_code_hash_files(STAGE_SCRIPT_DIRECTORY).items():
        _write_if_changed(CODE_HASH_DIRECTORY / name, text)


def write_matrices(profile: Profile) -> bool:
    """Write matrices.yaml and data/.gitignore. Return whether the matrices changed."""
    _write_if_changed(DATA_DIRECTORY / ".gitignore", GENERATED_HEADER + _format_ignore_rules())
    matrices = _format_matrices(build_matrices(profile))
    return _write_if_changed(MATRICES_PATH, GENERATED_HEADER + matrices)
