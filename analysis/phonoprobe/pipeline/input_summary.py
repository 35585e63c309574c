"""Tables of the corpora and encoders that a profile ran on."""

import json
from collections.abc import Iterator
from statistics import fmean

import pandas as pd

from phonoprobe.config.profile import Profile
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.store import METADATA_FILE_NAME
from phonoprobe.io.tables import Tables, read_parquets
from phonoprobe.pipeline.configuration import Configuration
from phonoprobe.pipeline.paths import ProfilePaths

ALIGNER_NAMES = {"pocketsphinx": "PocketSphinx", "mfa": "MFA"}
ENCODER_FACTS = [
    "revision", "family", "architecture", "training", "layers", "width", "parameters", "stride_ms",
    "precision",
]  # fmt: skip


def summarize_inputs(configuration: Configuration, paths: ProfilePaths) -> Tables:
    """Build the tables `corpora` and `encoders` from manifests, alignments and metadata."""
    profile = configuration.run
    return {
        "corpora": pd.DataFrame(_summarize_corpus(c, profile, paths) for c in profile.corpora),
        "encoders": pd.DataFrame(_summarize_encoders(configuration, paths)),
    }


def _summarize_encoders(
    configuration: Configuration, paths: ProfilePaths
) -> Iterator[dict[str, object]]:
    profile = configuration.run
    for name, label in profile.labels.items():
        records = [
            json.loads((paths.metadata / pair.corpus / name / METADATA_FILE_NAME).read_bytes())
            for pair in configuration.pairs
            if pair.encoder == name
        ]
        if records:
            base, run = profile.variants.get(name, ("", ""))
            yield {
                "encoder": label,
                "base": base and profile.labels[base],
                "run": run,
                **{fact: records[0][fact] for fact in ENCODER_FACTS},
                "nearest_frame_share": fmean(record["nearest_frame_share"] for record in records),
            }


def _summarize_corpus(name: str, profile: Profile, paths: ProfilePaths) -> dict[str, object]:
    manifest = Manifest.load(paths.manifests / name)
    utterances, alignment = manifest.utterances, read_parquets(paths.alignments / name)
    aligners = {True: "its TextGrids", False: ALIGNER_NAMES[profile.aligner]}
    return {
        "corpus": name,
        "generated": name in profile.generated,
        "speakers": utterances.speaker.nunique(),
        "utterances": len(utterances),
        "hours": (utterances.end - utterances.start).sum() / 3600,
        "rate": utterances.rate.mode()[0],
        "aligned_by": " and ".join((utterances.textgrid != "").map(aligners).unique()),
        "phones": len(alignment["phones"]),
        "utterances_lost": len(manifest.dropped) + (alignment["dropped"].word == "").sum(),
        "transcribed": len(alignment["transcribed"]),
    }
