"""Score the majority class and log-mel features on one corpus."""

import pandas as pd

from phonoprobe.config.params import read_params
from phonoprobe.corpora.manifest import Manifest
from phonoprobe.embeddings.selection import EmbeddingSettings, select_rows
from phonoprobe.pipeline.stage import open_profile, run_stage, save_tables
from phonoprobe.pipeline.target_settings import read_corpus_targets
from phonoprobe.studies.fingerprint.baselines import probe_baselines
from phonoprobe.studies.fingerprint.probe_tasks import FingerprintProbeSettings


def main(profile: str, corpus: str, probe: list[str] | None = None) -> None:
    paths = open_profile(profile)
    manifest = Manifest.load(paths.manifests / corpus)
    targets = read_corpus_targets(manifest, corpus, probe)
    phones = pd.read_parquet(paths.alignments / corpus / "phones.parquet")
    scores = probe_baselines(
        select_rows(manifest.utterances, phones, read_params("embedding", EmbeddingSettings)),
        manifest.utterances,
        pd.read_parquet(paths.acoustics / corpus / "acoustics.parquet"),
        targets,
        read_params("fingerprint.probes", FingerprintProbeSettings),
    )
    save_tables(scores, paths.baselines / corpus)


run_stage(main)
