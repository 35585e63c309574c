"""List the files of a linked corpus that a profile uses, so that DVC need not hash the corpus."""

import hashlib
from pathlib import Path

import pandas as pd
from pydantic import RootModel

from phonoprobe.config.params import read_params
from phonoprobe.config.profile import Profile
from phonoprobe.corpora.labels import RelabelRule
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.corpora.reader_registry import read_manifest
from phonoprobe.corpora.sampling import SampleSettings, sample_corpus
from phonoprobe.finetuning.training_corpus import exclude_evaluated_speakers
from phonoprobe.pipeline.paths import ProfilePaths


def build_listing(profile: Profile, corpus: str, training: bool) -> str:
    """Return a CSV of the size and modification time of each sampled recording and TextGrid.

    Its first line hashes the sampled rows, so an edited transcript or label changes it too.
    """
    section = f"finetuning.corpora.{corpus}" if training else f"corpora.{corpus}"
    sample = read_params(f"{section}.sample", RootModel[SampleSettings | None]).root
    labels = {} if training else read_params(f"{section}.labels", dict[str, RelabelRule])
    if training:
        manifests = ProfilePaths(Path(), profile.name).manifests
        evaluated = [Manifest.load(manifests / name) for name in profile.corpora]
        sample = exclude_evaluated_speakers(sample, evaluated)
    manifest = read_manifest(profile.recordings / corpus)
    if sample:
        manifest = sample_corpus(manifest, sample, labels)
    utterances, files = manifest.utterances, []
    for path in manifest.list_files():
        if path.is_file():
            status = path.stat()
            files.append((path, status.st_size, status.st_mtime_ns))
    rows_hash = hashlib.sha256((utterances.to_csv() + manifest.speakers.to_csv()).encode())
    table = pd.DataFrame(files, columns=["path", "size", "modified_ns"])
    return f"# rows: {rows_hash.hexdigest()}\n{table.to_csv(index=False)}"


def build_profile_listings(profile: Profile) -> dict[Path, str]:
    """Return the content of the listing of each linked corpus that is present, by its path."""
    paths, listings = ProfilePaths(Path(), profile.name), {}
    has_manifests = all((paths.manifests / corpus).exists() for corpus in profile.corpora)
    for corpus in profile.linked_corpora:
        if (profile.recordings / corpus).exists():
            if corpus in profile.corpora:
                listings[paths.listings / corpus] = build_listing(profile, corpus, False)
            if corpus in profile.finetuning.train_on and has_manifests:
                listings[paths.training_listings / corpus] = build_listing(profile, corpus, True)
    return listings
